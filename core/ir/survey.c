#include "ir/survey.h"

#include <math.h>

#include "ir/lanes.h"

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
    Floats peak = raise_peak((Floats){0}, tensor);
    float largest = 0;
    for (int i = 0; i < LANES; i++)
        largest = isnan(peak[i]) || peak[i] > largest ? peak[i] : largest;
    return largest;
}
