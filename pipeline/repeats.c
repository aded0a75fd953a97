#include "pipeline/repeats.h"

#include "api/program.h"

#include <inttypes.h>

typedef struct {
    json_t *holders; /* from a directory and a sample to the first model that has it */
    Path directory;
    json_int_t model;
    uint64_t repeated;
} Count;

static void count_tensor(void *context, uint64_t sample, uint64_t bytes)
{
    Count *count = context;
    Path key = path_format("%016" PRIx64 "%s", sample, count->directory.text);
    const json_t *holder = json_object_get(count->holders, key.text);

    if (!holder)
        json_object_set_new_nocheck(count->holders, key.text, json_integer(count->model));
    else if (json_integer_value(holder) != count->model)
        count->repeated += bytes;
}

/* A result that is past the limits of an input goes uncounted. */
static bool count_model(const Pipeline *pipeline, const char *path, Count *count, Problem *problem)
{
    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, path, &relay);
    OnnxfuseError error;

    count->directory = path_folder(path);
    return onnxfuse_large_tensors(&job, count_tensor, count, &error) == ONNXFUSE_OK ||
           !relay.reason.code || pipeline_job_failed(&relay, &error, problem);
}

bool repeats_count(const Pipeline *pipeline, const FileList *models, const char *output,
                   uint64_t *bytes, Problem *problem)
{
    json_auto_t *holders = json_object();
    Count count = {.holders = holders};

    for (; count.model < (json_int_t)models->count; count.model++)
        if (!count_model(pipeline, PATH("%s/%s", output, models->entries[count.model].path), &count,
                         problem))
            return false;
    *bytes = count.repeated;
    return true;
}
