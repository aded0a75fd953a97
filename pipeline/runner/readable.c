#include "pipeline/runner/readable.h"

#include "pipeline/runner/paths.h"

#include <dirent.h>
#include <stdlib.h>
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

static int is_data_set(const struct dirent *entry)
{
    const char *number = text_after(entry->d_name, "test_data_set_");

    return number && text_to_number(number, &(uint64_t){0});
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

json_t *readable_add_sets(Readable *readable, const char *original, const char *feeds)
{
    Path folder = feeds ? path_format("%s/", feeds) : path_folder(original);
    json_t *given = json_array();
    struct dirent **sets = NULL;
    int count = scandir(PATH("%s.", folder.text), &sets, is_data_set, versionsort);

    for (int i = 0; i < count; i++) {
        Path set = path_format("%s%s", folder.text, sets[i]->d_name);
        json_array_append_new(given, path_to_json(set.text));
        add_inputs(readable, set.text);
        free(sets[i]);
    }
    free(sets);
    return given;
}
