#include "pipeline/bits.h"

#include "pipeline/options.h"

#include <stdlib.h>
#include <string.h>

enum { RAISED = -1 }; /* in place of 4 bits */

typedef struct {
    Bits *bits;
    size_t model;
    bool out_of_memory;
} Listing;

static bool make_room(Bits *bits)
{
    if (bits->count < bits->capacity)
        return true;
    size_t capacity = 2 * bits->capacity + 64;
    WeightBits *grown = reallocarray(bits->at, capacity, sizeof *grown);
    if (grown)
        *bits = (Bits){grown, bits->count, capacity};
    return grown != NULL;
}

static void add_matrix(void *context, const OnnxfuseMatrix *matrix)
{
    Listing *listing = context;
    Bits *bits = listing->bits;
    char *name = make_room(bits) ? strdup(matrix->name) : NULL;

    if (name)
        bits->at[bits->count++] = (WeightBits){listing->model, name, matrix->sample, matrix->bits};
    listing->out_of_memory |= !name;
}

bool bits_add_model(Bits *bits, const Pipeline *pipeline, size_t model, const char *path,
                    Problem *problem)
{
    Listing listing = {bits, model, false};
    OnnxfuseOptions *options = options_parse(pipeline->options, problem);
    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, path, &relay);
    OnnxfuseError error;

    if (!options)
        return false;
    job.options = options;
    bool ok = onnxfuse_matrices(&job, add_matrix, &listing, &error) == ONNXFUSE_OK ||
              pipeline_job_failed(&relay, &error, problem);
    onnxfuse_options_free(options);
    return ok && (!listing.out_of_memory || FAIL_MEMORY(problem));
}

/* Like weights together, and among them the most bits first. */
static int by_sample(const void *left, const void *right)
{
    const WeightBits *a = left, *b = right;

    if (a->sample != b->sample)
        return a->sample < b->sample ? -1 : 1;
    return a->bits != b->bits ? b->bits - a->bits : strcmp(a->name, b->name);
}

void bits_settle(Bits *bits)
{
    bool has_eight = false;

    if (bits->count)
        qsort(bits->at, bits->count, sizeof *bits->at, by_sample);
    for (size_t i = 0; i < bits->count; i++) {
        WeightBits *weight = &bits->at[i];
        has_eight = weight->bits == 8 || (has_eight && weight->sample == bits->at[i - 1].sample);
        if (has_eight && weight->bits == 4)
            weight->bits = RAISED;
    }
}

bool bits_add_options(const Bits *bits, size_t model, json_t *options, Problem *problem)
{
    for (size_t i = 0; i < bits->count; i++)
        if (bits->at[i].model == model && bits->at[i].bits == RAISED &&
            !options_add(options, "keep_8bit", bits->at[i].name, problem))
            return false;
    return true;
}

void bits_free(Bits *bits)
{
    for (size_t i = 0; i < bits->count; i++)
        free(bits->at[i].name);
    free(bits->at);
    *bits = (Bits){0};
}
