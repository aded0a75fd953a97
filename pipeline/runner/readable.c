#include "pipeline/runner/readable.h"

#include "pipeline/runner/paths.h"
#include "pipeline/samples/find.h"
#include "pipeline/samples/read.h"

#include <sys/stat.h>

static void add_file(Readable *readable, const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    json_array_append_new(readable->paths, path_to_json(path));
    readable->bytes += (uint64_t)status.st_size;
}

static void add_data_file(void *context, const char *location)
{
    Readable *readable = context;

    add_file(readable, PATH("%s%s", readable->folder.text, location));
}

void readable_add_model(Readable *readable, const char *path)
{
    add_file(readable, path);
    readable->folder = path_folder(path);
    OnnxfuseJob job = readable->job;
    job.input = path;
    onnxfuse_job_data_files(&job, add_data_file, readable, &(OnnxfuseError){0});
}

static void add_inputs(Readable *readable, const char *set)
{
    size_t before;
    unsigned index = 0;

    do {
        before = json_array_size(readable->paths);
        add_file(readable, PATH("%s/input_%u.pb", set, index++));
    } while (json_array_size(readable->paths) > before);
}

json_t *readable_add_sets(Readable *readable, const char *original, const json_t *samples)
{
    json_t *sets = samples_sets(samples, original);

    for (size_t i = 0; i < json_array_size(sets); i++) {
        Path set = sample_set_path(json_array_get(sets, i));
        add_file(readable, set.text);
        add_inputs(readable, set.text);
    }
    return sets ? json_incref(sets) : json_array();
}
