#include "io/external.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

#include "base/text.h"
#include "io/lookalike.h"
#include "io/sniff.h"

static const char *entry_value(Job *job, const Onnx__Tensor *tensor, const char *key)
{
    const char *value = NULL;
    for (size_t i = 0; i < tensor->n_external_data; i++) {
        if (!text_equal(tensor->external_data[i]->key, key))
            continue;
        if (value)
            job_fail(job, ONNXFUSE_INVALID_MODEL, "the tensor '%.200s' gives its external %s twice",
                     text_or_empty(tensor->name), key);
        value = text_or_empty(tensor->external_data[i]->value);
    }
    return value;
}

static bool entry_number(Job *job, const Onnx__Tensor *tensor, const char *key, uint64_t *number)
{
    const char *text = entry_value(job, tensor, key);
    if (!text)
        return false;
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 18 || text[digits])
        job_fail(job, ONNXFUSE_INVALID_MODEL,
                 "the tensor '%.200s' has the external %s '%.40s', which is not a byte count",
                 text_or_empty(tensor->name), key, text);
    *number = strtoull(text, NULL, 10);
    return true;
}

static _Noreturn void fail_outside(Job *job, const char *location)
{
    job_fail(job, ONNXFUSE_INVALID_MODEL,
             "the external data location '%.300s' is outside the model's folder; save the model "
             "with its data in a file beside it",
             location);
}

const char *external_location(Job *job, const Onnx__Tensor *tensor)
{
    const char *location = entry_value(job, tensor, "location");
    if (!location || !*location)
        job_fail(job, ONNXFUSE_INVALID_MODEL, "the tensor '%.200s' is external but names no file",
                 text_or_empty(tensor->name));
    if (*location == '/')
        fail_outside(job, location);
    for (const char *part = location; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            fail_outside(job, location);
        part += length;
    }
    return location;
}

static const char *resolved(Job *job, const char *path)
{
    char buffer[PATH_MAX];
    return realpath(path, buffer) ? job_format(job, "%s", buffer) : NULL;
}

static const char *folder_of(Job *job, const char *path)
{
    return path ? dirname(job_format(job, "%s", path)) : NULL;
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = folder ? strlen(folder) : 0;
    return folder && strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

static _Noreturn void fail_missing(Job *job, const char *folder, const char *location)
{
    const char *lookalike = lookalike_path(job, folder, location);
    if (lookalike)
        job_fail(job, ONNXFUSE_MISSING_DATA,
                 "the model keeps its weights in the file '%.200s', but the file that came with it "
                 "is '%.200s'. On Linux, letter case, the kind of slash and the Unicode form of an "
                 "accent all count: give the file the name that the model has for it",
                 location, lookalike);
    job_fail(job, ONNXFUSE_MISSING_DATA,
             "the model keeps its weights in the file '%.200s', which is missing. Put it beside "
             "the model; over HTTP, send both: curl -F model=@model.onnx -F 'data=@%.200s', or a "
             "tar or zip of their folder",
             location, location);
}

static const Source *open_location(ExternalFiles *files, const char *location)
{
    Model *model = files->model;
    Job *job = model->job;
    const char *folder = folder_of(job, model->file->path);
    const char *path = resolved(job, job_format(job, "%s/%s", folder, location));
    if (!path && errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
        job_fail_errno(job, "open", location);
    if (!path)
        fail_missing(job, folder, location);
    /* The Hugging Face cache links both the model and its data into one folder of blobs. */
    if (!is_inside(path, resolved(job, folder)) &&
        !is_inside(path, folder_of(job, resolved(job, model->file->path))))
        fail_outside(job, location);
    /* One file has many spellings, and counts once toward the input's size. */
    void **known = map_text_slot(job, &files->by_real_path, path);
    if (*known)
        return *known;
    const Source *source = source_new(model->file->cache, path, location);
    *known = (void *)source;
    if (sniff_lfs_pointer(source))
        job_fail(job, ONNXFUSE_MISSING_DATA,
                 "the data file '%.200s' is a Git LFS pointer; run 'git lfs pull' to fetch the "
                 "real file",
                 location);
    PUSH(job, &model->data_files, source);
    return source;
}

FileRange external_range(ExternalFiles *files, const Onnx__Tensor *tensor)
{
    Job *job = files->model->job;
    const char *location = external_location(job, tensor);
    void **slot = map_text_slot(job, &files->sources, location);
    if (!*slot)
        *slot = (void *)open_location(files, location);

    FileRange range = {.source = *slot};
    uint64_t size = range.source->size;
    entry_number(job, tensor, "offset", &range.offset);
    range.has_length = entry_number(job, tensor, "length", &range.length);
    if (range.offset + range.length > size)
        job_fail(job, ONNXFUSE_INVALID_MODEL,
                 "the data file '%.200s' is cut short: it has %llu bytes, but the tensor '%.200s' "
                 "ends at byte %llu",
                 location, (unsigned long long)size, text_or_empty(tensor->name),
                 (unsigned long long)range.offset + range.length);
    if (!range.has_length)
        range.length = size - range.offset;
    return range;
}
