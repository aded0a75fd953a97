/* The weights take in the steps of the input's channels, and the scales those of the result's. So
 * a grid for each channel costs nothing at run time. */
#include "rules/precision/calibrated/filters.h"

#include <math.h>

#include "weights/balance.h"
#include "weights/channels.h"
#include "weights/quantize.h"
#include "weights/survey.h"

#define LARGEST_BIAS 0x1p29 /* in steps of the sum */

typedef struct {
    const FloatFilters *given;
    size_t count, channels, taps, per_group;
    const Tensor *rows; /* a filter in each, for the input's codes */
    float *scales;
    double *biases;
} Filters;

static const Tensor *as_rows(const Tensor *weights)
{
    return tensor_reshape(
        weights, 2, (int64_t[]){weights->dims[0], (int64_t)weights->count / weights->dims[0]});
}

/* The kernels add neighbours in pairs, with the channels last. A depthwise one adds in 32 bits. */
static const float *unsaturated_scales(const Filters *filters, const Tensor *weights)
{
    bool is_depthwise = filters->channels == 1 && filters->per_group == 1 && filters->count > 1;
    return tensor_bytes(
        quantize_scales(as_rows(tensor_swap_axes(weights, 1, 2, weights->rank)), 1, !is_depthwise));
}

/* What rounding adds to a filter's sum where each channel is at its mean. */
static double mean_error(const Filters *filters, size_t index, const float *exact,
                         const int8_t *steps)
{
    const FloatFilters *given = filters->given;
    size_t first = index / filters->per_group * filters->channels;
    double sum = 0;
    for (size_t c = first; c < first + filters->channels; c++) {
        float error = 0;
        for (size_t tap = 0; tap < filters->taps; tap++)
            error += (float)*steps++ * filters->scales[index] - *exact++;
        sum += error * (given->means[c] / given->input->steps[c]);
    }
    return sum;
}

static bool is_all_zero(const int8_t *steps, size_t count)
{
    return !steps[0] && memcmp(steps, steps + 1, count - 1) == 0;
}

/* A filter without weights has its scale for the bias alone. */
static void correct_biases(Filters *filters, const int8_t *rounded)
{
    size_t terms = filters->channels * filters->taps;
    for (Band band = {0}; survey_next_band(filters->rows, &band);) {
        for (size_t row = 0, i = band.first; row < band.count; row++, i++) {
            filters->biases[i] -=
                mean_error(filters, i, band.rows + row * terms, rounded + i * terms);
            if (is_all_zero(rounded + i * terms, terms))
                filters->scales[i] = filters->given->result->steps[i] / UINT8_MAX;
        }
    }
}

static bool store_vectors(Match *m, const Filters *filters, IntegerFilters *quantized)
{
    int64_t count = (int64_t)filters->count;
    int32_t *biases = NEW_ARRAY(m->job, int32_t, count);
    for (size_t i = 0; i < filters->count; i++) {
        double bias = filters->biases[i] / filters->scales[i];
        filters->scales[i] /= filters->given->result->steps[i];
        if (!isfinite(bias) || !isfinite(filters->scales[i]))
            return false;
        biases[i] = (int32_t)lrint(fmax(fmin(bias, 2 * LARGEST_BIAS), -2 * LARGEST_BIAS));
    }
    quantized->scales = tensor_of_floats(m, filters->scales, count);
    quantized->bias = tensor_from_memory(&m->model->tensors, (TensorType){DT_INT32, 1, &count},
                                         biases, filters->count * sizeof *biases);
    return true;
}

bool quantize_filters(Match *m, const FloatFilters *given, IntegerFilters *quantized)
{
    const Tensor *weights = tensor_scale_channels(
        given->weights, tensor_of_floats(m, given->input->steps, given->input->channels));
    size_t count = (size_t)weights->dims[0], channels = (size_t)weights->dims[1];
    Filters filters = {given,
                       count,
                       channels,
                       .taps = weights->count / count / channels,
                       .per_group = count / ((size_t)given->input->channels / channels),
                       .rows = as_rows(weights),
                       .scales = NEW_ARRAY(m->job, float, count),
                       .biases = NEW_ARRAY(m->job, double, count)};
    const float *least = unsaturated_scales(&filters, weights);
    const void *biases = given->bias ? tensor_bytes(given->bias) : NULL;
    for (size_t i = 0; i < count; i++) {
        filters.biases[i] = biases ? (double)number_load(DT_FLOAT, biases, i) : 0;
        filters.scales[i] = fmaxf(least[i], (float)(fabs(filters.biases[i]) / LARGEST_BIAS));
        if (!isfinite(filters.scales[i]))
            return false;
    }
    const float *kept = job_copy(m->job, filters.scales, count, sizeof *kept);
    const Tensor *steps =
        balance_filters(filters.rows, (FilterLayout){(int64_t)filters.taps, false},
                        tensor_of_floats(m, kept, (int64_t)count));
    /* Rounding takes most of the time, so the writer gets these bytes and no recipe. */
    int8_t *rounded = NEW_ARRAY(m->job, int8_t, steps->count);
    tensor_read(steps, 0, steps->count, rounded);
    correct_biases(&filters, rounded);
    quantized->steps =
        tensor_from_memory(&m->model->tensors, (TensorType){DT_INT8, weights->rank, weights->dims},
                           rounded, steps->count);
    return store_vectors(m, &filters, quantized);
}
