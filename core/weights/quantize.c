#include "weights/quantize.h"

#include <float.h>

#include "weights/lanes.h"
#include "weights/recipe.h"
#include "weights/survey.h"

typedef int8_t Bytes __attribute__((vector_size(LANES)));

/* `odd` is NULL where there is no pair. */
static void reach_of_columns(float *reach, const float *even, const float *odd, size_t columns)
{
    for (size_t i = 0; i < columns; i += LANES) {
        size_t left = columns - i;
        Floats a = lanes_load(even + i, left), b = odd ? lanes_load(odd + i, left) : (Floats){0};
        Floats peak = lanes_peak(lanes_peak(lanes_load(reach + i, left), a), b);
        lanes_store(reach + i, left, lanes_peak(peak, a + b));
    }
}

static float reach_of_row(const float *row, size_t columns, bool paired)
{
    Floats peak = {0};
    for (size_t i = 0; i < columns; i += LANES) {
        Floats a = lanes_load(row + i, columns - i);
        peak = lanes_peak(peak, a);
        if (paired)
            peak = lanes_peak(peak, a + (Floats){a[1], a[0], a[3], a[2]});
    }
    return lanes_largest(peak);
}

const Tensor *quantize_scales(const Tensor *matrix, int axis, bool paired)
{
    size_t count = (size_t)matrix->dims[!axis], columns = (size_t)matrix->dims[1];
    size_t step = paired && !axis ? 2 : 1;
    float *scales = NEW_ARRAY(matrix->pool->job, float, count);
    for (Band band = {0}; survey_next_band(matrix, &band);) {
        for (size_t row = 0; row < band.count; row += step) {
            const float *at = band.rows + row * columns;
            if (axis)
                scales[band.first + row] = reach_of_row(at, columns, paired);
            else
                reach_of_columns(scales, at, paired && row + 1 < band.count ? at + columns : NULL,
                                 columns);
        }
    }
    /* Two roundings add at most 1 to a sum of 127. */
    for (size_t i = 0; i < count; i++)
        scales[i] = scales[i] >= INT8_MAX * FLT_MIN ? scales[i] / INT8_MAX : 1;
    return tensor_from_memory(matrix->pool, (TensorType){DT_FLOAT, 1, &matrix->dims[!axis]}, scales,
                              count * sizeof *scales);
}

/* A row is `columns` weights, which have one scale if `offset` is 1, else one each. */
const Tensor *quantize_matrix(const Tensor *matrix, int axis, const Tensor *scales)
{
    return tensor_from_recipe((TensorType){DT_INT8, 2, matrix->dims},
                              (Recipe){.kind = RECIPE_QUANTIZE,
                                       .n_parts = 2,
                                       .parts = {matrix, scales},
                                       .offset = (uint64_t)axis,
                                       .columns = (uint64_t)matrix->dims[1]});
}

/* The cast rounds toward zero, which is fine enough. */
const Tensor *quantize_finely(const Tensor *matrix, const Tensor *scales)
{
    const float *coarse = tensor_bytes(scales);
    double *factors = NEW_ARRAY(matrix->pool->job, double, scales->count);
    for (size_t i = 0; i < scales->count; i++)
        factors[i] = FINE_STEPS / (double)coarse[i];
    const Tensor *stored =
        tensor_from_memory(matrix->pool, (TensorType){DT_DOUBLE, 1, scales->dims}, factors,
                           scales->count * sizeof *factors);
    return tensor_cast(tensor_scale_rows(matrix, stored), DT_INT16);
}

static void round_run(int8_t *out, const float *weights, const float *scales, bool one_scale,
                      size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        Floats scale = one_scale ? (Floats){0} + *scales : lanes_load(scales + i, left);
        Floats steps = lanes_load(weights + i, left) / scale + ROUNDER;
        Bytes bytes = __builtin_convertvector((Words)steps, Bytes);
        if (left >= LANES)
            memcpy(out + i, &bytes, LANES);
        else
            memcpy(out + i, &bytes, left);
    }
}

static void read_tile(const Tensor *tensor, uint64_t offset, size_t count, int8_t *out)
{
    const Recipe *recipe = &tensor->recipe;
    const float *scales = tensor_bytes(recipe->parts[1]);
    bool by_rows = recipe->offset;
    float *block = recipe_scratch(tensor, count * sizeof *block);
    tensor_read(recipe->parts[0], offset * sizeof *block, count * sizeof *block, block);
    for (size_t done = 0, piece; done < count; done += piece) {
        size_t row = (offset + done) / recipe->columns, column = (offset + done) % recipe->columns;
        piece = MIN(recipe->columns - column, count - done);
        round_run(out + done, block + done, scales + (by_rows ? row : column), by_rows, piece);
    }
}

void quantize_read(const Tensor *tensor, uint64_t offset, size_t size, int8_t *out)
{
    size_t tile = tensor_tile_bytes(tensor);
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(tile - (offset + done) % tile, size - done);
        read_tile(tensor, offset + done, piece, out + done);
    }
}
