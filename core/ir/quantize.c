#include "ir/quantize.h"

#include <float.h>
#include <math.h>

#include "ir/lanes.h"

typedef int8_t Bytes __attribute__((vector_size(LANES)));

static void reach_pair(float *reach, const float *even, const float *odd, size_t columns)
{
    for (size_t i = 0; i < columns; i += LANES) {
        size_t left = columns - i;
        Floats a = lanes_load(even + i, left), b = odd ? lanes_load(odd + i, left) : (Floats){0};
        Floats peak = lanes_peak(lanes_peak(lanes_load(reach + i, left), a), b);
        lanes_store(reach + i, left, lanes_peak(peak, a + b));
    }
}

const Tensor *quantize_scales(const Tensor *matrix)
{
    Job *job = matrix->pool->job;
    size_t rows = (size_t)matrix->dims[0], columns = (size_t)matrix->dims[1];
    size_t line = columns * sizeof(float), band = 2 * MAX(tensor_tile_bytes(matrix) / line / 2, 1);
    float *scales = NEW_ARRAY(job, float, columns);
    for (size_t first = 0; first < rows; first += band) {
        size_t count = MIN(band, rows - first);
        const float *block = tensor_peek(matrix, first * line, count * line);
        for (size_t row = 0; row < count; row += 2)
            reach_pair(scales, block + row * columns,
                       row + 1 < count ? block + (row + 1) * columns : NULL, columns);
        job_progress(job, job->stage, job->progress);
    }
    /* Two roundings add at most 1 to a sum of 127. */
    for (size_t i = 0; i < columns; i++) {
        if (!isfinite(scales[i]))
            return NULL;
        scales[i] = scales[i] >= INT8_MAX * FLT_MIN ? scales[i] / INT8_MAX : 1;
    }
    return tensor_from_memory(matrix->pool, (TensorType){DT_FLOAT, 1, &matrix->dims[1]}, scales,
                              line);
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
