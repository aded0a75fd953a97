#include "ir/quantize.h"

#include <float.h>
#include <math.h>

#include "ir/lanes.h"

typedef int8_t Bytes __attribute__((vector_size(LANES)));

typedef struct {
    size_t columns;
    float *reach;   /* of each column: the largest weight, or sum of a pair */
    float *lengths; /* of the rows */
    size_t rows;
    double total; /* of their squares */
} Survey;

static void survey_length(Survey *survey, Floats squares)
{
    double sum = (double)squares[0] + squares[1] + squares[2] + squares[3];
    survey->lengths[survey->rows++] = (float)sqrt(sum);
    survey->total += sum;
}

/* `odd` is NULL after the last row. */
static void survey_pair(Survey *survey, const float *even, const float *odd)
{
    Floats even_squares = {0}, odd_squares = {0};
    float *reach = survey->reach;
    for (size_t i = 0, columns = survey->columns; i < columns; i += LANES) {
        size_t left = columns - i;
        Floats a = lanes_load(even + i, left), b = odd ? lanes_load(odd + i, left) : (Floats){0};
        Floats peak = lanes_peak(lanes_peak(lanes_load(reach + i, left), a), b);
        lanes_store(reach + i, left, lanes_peak(peak, a + b));
        even_squares += a * a;
        odd_squares += b * b;
    }
    survey_length(survey, even_squares);
    survey_length(survey, odd_squares);
}

static Survey survey_matrix(const Tensor *matrix)
{
    Job *job = matrix->pool->job;
    size_t rows = (size_t)matrix->dims[0], columns = (size_t)matrix->dims[1];
    size_t line = columns * sizeof(float), band = 2 * MAX(tensor_tile_bytes(matrix) / line / 2, 1);
    Survey survey = {.columns = columns,
                     .reach = NEW_ARRAY(job, float, columns),
                     .lengths = NEW_ARRAY(job, float, rows + 1)};
    for (size_t first = 0; first < rows; first += band) {
        size_t count = MIN(band, rows - first);
        const float *block = tensor_peek(matrix, first * line, count * line);
        for (size_t row = 0; row < count; row += 2)
            survey_pair(&survey, block + row * columns,
                        row + 1 < count ? block + (row + 1) * columns : NULL);
        job_progress(job, job->stage, job->progress);
    }
    return survey;
}

Calibration quantize_calibrate(const Tensor *matrix)
{
    Survey survey = survey_matrix(matrix);
    float *scales = survey.reach;
    /* Two roundings add at most 1 to a sum of 127. */
    for (size_t i = 0; i < survey.columns; i++) {
        if (!isfinite(scales[i]))
            return (Calibration){0};
        scales[i] = scales[i] >= INT8_MAX * FLT_MIN ? scales[i] / INT8_MAX : 1;
    }
    double usual = sqrt(survey.total / (double)matrix->dims[0]);
    float spread = 0;
    for (size_t i = 0; i < survey.rows; i++) {
        survey.lengths[i] = isnormal(usual) ? (float)(survey.lengths[i] / usual) : 1;
        spread = MAX(spread, survey.lengths[i]);
    }
    return (Calibration){tensor_from_memory(matrix->pool,
                                            (TensorType){DT_FLOAT, 1, &matrix->dims[1]}, scales,
                                            survey.columns * sizeof *scales),
                         survey.lengths, spread};
}

void quantize_run(int8_t *out, const float *weights, const float *scales, size_t count)
{
    /* Floats of this size are whole, so the sum is rounded and its low byte is the result. */
    const float rounder = 0x1.8p23F;
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        Floats steps = lanes_load(weights + i, left) / lanes_load(scales + i, left) + rounder;
        Bytes bytes = __builtin_convertvector((Words)steps, Bytes);
        if (left >= LANES)
            memcpy(out + i, &bytes, LANES);
        else
            memcpy(out + i, &bytes, left);
    }
}
