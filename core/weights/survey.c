#include "weights/survey.h"

#include <math.h>

#include "weights/lanes.h"

/* Recipes that only move elements are skipped: their parts are cheaper to read. */
static Floats raise_peak(Floats peak, const Tensor *tensor)
{
    const Recipe *recipe = &tensor->recipe;
    Job *job = tensor->pool->job;
    if (recipe->kind == RECIPE_TRANSPOSE || recipe->kind == RECIPE_CONCAT) {
        for (int i = 0; i < recipe->n_parts; i++)
            peak = raise_peak(peak, recipe->parts[i]);
        return peak;
    }
    for (size_t done = 0, tile = tensor_tile_bytes(tensor); done < tensor->bytes; done += tile) {
        size_t count = MIN(tile, tensor->bytes - done) / sizeof(float);
        const float *block = tensor_peek(tensor, done, count * sizeof(float));
        for (size_t i = 0; i < count; i += LANES)
            peak = lanes_peak(peak, lanes_load(block + i, count - i));
        job_progress(job, job->stage, job->progress);
    }
    return peak;
}

float tensor_magnitude(const Tensor *tensor)
{
    return lanes_largest(raise_peak((Floats){0}, tensor));
}

float tensor_least_magnitude(const Tensor *tensor)
{
    const Tensor *column = tensor_reshape(tensor, 2, (int64_t[]){(int64_t)tensor->count, 1});
    float least = INFINITY;
    for (Band band = {0}; survey_next_band(column, &band);) {
        for (size_t i = 0; i < band.count; i++)
            least = MIN(fabsf(band.rows[i]), least);
    }
    return least;
}

bool survey_next_band(const Tensor *matrix, Band *band)
{
    Job *job = matrix->pool->job;
    size_t line = (size_t)matrix->dims[1] * sizeof(float);
    band->first += band->count;
    band->count = MIN(2 * MAX(tensor_tile_bytes(matrix) / line / 2, 1),
                      (size_t)matrix->dims[0] - band->first);
    band->rows = tensor_peek(matrix, band->first * line, band->count * line);
    job_progress(job, job->stage, job->progress);
    return band->count;
}

float *survey_means(const Tensor *matrix, int axis, bool of_squares)
{
    size_t columns = (size_t)matrix->dims[1];
    float share = 1 / (float)matrix->dims[!axis];
    float *means = NEW_ARRAY(matrix->pool->job, float, matrix->dims[axis]);
    for (Band band = {0}; survey_next_band(matrix, &band);) {
        for (size_t row = 0; row < band.count; row++) {
            Floats sum = {0};
            for (size_t i = 0; i < columns; i += LANES) {
                size_t left = columns - i;
                Floats weights = lanes_load(band.rows + row * columns + i, left);
                Floats terms = (of_squares ? weights * weights : weights) * share;
                if (axis)
                    lanes_store(means + i, left, lanes_load(means + i, left) + terms);
                sum += terms;
            }
            if (!axis)
                means[band.first + row] = sum[0] + sum[1] + sum[2] + sum[3];
        }
    }
    return means;
}
