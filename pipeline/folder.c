#include "pipeline/folder.h"

#include "pipeline/links.h"
#include "pipeline/sequence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COPY_STEP = 16 << 20 };

typedef struct {
    const Pipeline *pipeline;
    const char *input, *output;
    FileList files;
    FileList models; /* each with the size of its external data included */
    FileList data;
    Links links;
    uint64_t done, total; /* bytes, for progress */
    uint64_t written;
    bool refused; /* a model, by verification: the others are still run, for the report */
    Problem *problem;
} Folder;

typedef struct {
    Path base;
    FileList *data;
    const Progress *progress;
    Problem *problem;
    bool ok;
} DataSearch;

bool folder_is_model_name(const char *path)
{
    return text_ends_with_any_case(path, ".onnx");
}

static void note_data_file(void *context, const char *location)
{
    DataSearch *search = context;
    Path path;

    if (path_normalize(PATH("%s%s", search->base.text, location), &path))
        search->ok &= file_list_add(search->data, path.text, 0) || FAIL_MEMORY(search->problem);
}

static bool may_go_on(void *context, const char *stage, double fraction)
{
    DataSearch *search = context;

    (void)fraction;
    search->ok = search->ok && progress_report(search->progress, stage, 0, search->problem);
    return search->ok;
}

bool folder_add_data_files(const JobSettings *settings, const Progress *progress,
                           const char *folder, const char *path, FileList *data, Problem *problem)
{
    DataSearch search = {path_folder(path), data, progress, problem, .ok = true};
    Path model = path_format("%s/%s", folder, path);
    OnnxfuseError error;
    OnnxfuseJob job = {.input = model.text,
                       .max_memory = settings->max_job_memory,
                       .max_nodes = settings->max_nodes,
                       .on_progress = may_go_on,
                       .context = &search};

    if (onnxfuse_job_data_files(&job, note_data_file, &search, &error) && search.ok) {
        problem_set_core(problem, &error);
        problem_prefix(problem, path);
        return false;
    }
    return search.ok;
}

static bool add_model(Folder *folder, const FileEntry *file)
{
    size_t first = folder->data.count;
    uint64_t size = file->size;

    if (!folder_add_data_files(folder->pipeline->settings, &folder->pipeline->progress,
                               folder->input, file->path, &folder->data, folder->problem))
        return false;
    for (size_t i = first; i < folder->data.count; i++) {
        const FileEntry *data = file_list_find(&folder->files, folder->data.entries[i].path);
        size += data ? data->size : 0;
    }
    return file_list_add(&folder->models, file->path, size) || FAIL_MEMORY(folder->problem);
}

static bool fail_without_model(const Folder *folder)
{
    static const char *const checkpoints[] = {".safetensors", ".pt", ".pth", ".pkl", "_model.bin"};
    const FileList *files = &folder->files;

    for (size_t i = 0; i < files->count; i++)
        for (size_t kind = 0; kind < COUNT(checkpoints); kind++)
            if (text_ends_with_any_case(files->entries[i].path, checkpoints[kind]))
                return FAIL(folder->problem, PROBLEM_NO_MODEL,
                            "there is no ONNX model, but a PyTorch or safetensors checkpoint "
                            "('%s'); export it to ONNX first",
                            files->entries[i].path);
    return FAIL(folder->problem, PROBLEM_NO_MODEL,
                "there is no ONNX model among the %zu files; include the .onnx file", files->count);
}

static bool is_limit(ProblemCode code)
{
    return code == PROBLEM_MODEL_LIMIT || code == PROBLEM_MEMORY_LIMIT ||
           code == PROBLEM_TIME_LIMIT || code == PROBLEM_CANCELLED;
}

/* The models are the files named *.onnx or, where none is, the files that read as one. */
static bool find_models(Folder *folder)
{
    const FileList *files = &folder->files;
    bool named = false;

    for (size_t i = 0; i < files->count; i++)
        named |= folder_is_model_name(files->entries[i].path);
    for (size_t i = 0; i < files->count; i++) {
        if (named && !folder_is_model_name(files->entries[i].path))
            continue;
        if (!progress_report(&folder->pipeline->progress, "load", 0, folder->problem))
            return false;
        if (!add_model(folder, &files->entries[i]) && (named || is_limit(folder->problem->code)))
            return false;
    }
    file_list_sort(&folder->data);
    return folder->models.count > 0 || fail_without_model(folder);
}

static bool is_companion(const Folder *folder, const FileEntry *file)
{
    return !file_list_find(&folder->models, file->path) &&
           !file_list_find(&folder->data, file->path);
}

/* The core bounds each result by its own input. Many models over one data file multiply that. */
static bool count_output(Folder *folder, const char *output, const DataNames *names)
{
    const uint64_t slack = (uint64_t)256 << 20, factor = 4;
    struct stat status;

    folder->written += stat(output, &status) == 0 ? (uint64_t)status.st_size : 0;
    folder->written += stat(PATH("%s.data", output), &status) == 0 ? (uint64_t)status.st_size : 0;
    for (size_t i = 0; i < names->count; i++)
        if (stat(PATH("%s%s", path_folder(output).text, names->at[i]), &status) == 0)
            folder->written += (uint64_t)status.st_size;
    return folder->written <= folder->pipeline->settings->max_unpacked ||
           folder->written <= slack ||
           (folder->written - slack) / factor <= folder->files.total_size ||
           FAIL(
               folder->problem, PROBLEM_UNPACK_LIMIT,
               "the results come to %s, from files of %s; send fewer models, or raise max_unpacked",
               text_size(folder->written).text, text_size(folder->files.total_size).text);
}

static bool optimize_model(Folder *folder, const FileEntry *model, JobResult *result)
{
    Path output = path_format("%s/%s", folder->output, model->path);
    Pipeline pipeline = *folder->pipeline;
    double from = progress_fraction(folder->done, folder->total);
    json_auto_t *options = links_options_for(
        &folder->links, (size_t)(model - folder->models.entries), pipeline.options);

    pipeline.options = options;
    pipeline.path = model->path;
    pipeline.data_names = data_names_to_keep(model->path, &folder->data);
    folder->done += model->size;
    pipeline.progress =
        progress_part(&pipeline.progress, from, progress_fraction(folder->done, folder->total));
    if (!files_make_parents(output.text))
        return FAIL_ERRNO(folder->problem, "cannot create the folder of '%s'", model->path);

    Problem problem;
    bool ok = sequence_run(&pipeline, PATH("%s/%s", folder->input, model->path), output.text,
                           result, &problem);
    if (!ok && (!folder->refused || !pipeline_refused(&problem))) {
        *folder->problem = problem;
        problem_prefix(folder->problem, model->path);
    }
    if (!ok && !pipeline_refused(&problem))
        return false;
    folder->refused |= !ok;
    return count_output(folder, output.text, &pipeline.data_names);
}

static bool copy_content(Folder *folder, const char *path, int from, int to)
{
    for (ssize_t copied; (copied = sendfile(to, from, NULL, COPY_STEP)) != 0;) {
        if (copied < 0)
            return FAIL_ERRNO(folder->problem, "cannot copy '%s'", path);
        folder->done += (uint64_t)copied;
        if (!progress_report(&folder->pipeline->progress, "write",
                             progress_fraction(folder->done, folder->total), folder->problem))
            return false;
    }
    return true;
}

static bool copy_companion(Folder *folder, const char *path)
{
    int from = open(PATH("%s/%s", folder->input, path), O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return FAIL_ERRNO(folder->problem, "cannot read '%s'", path);

    int to = files_create(PATH("%s/%s", folder->output, path));
    bool ok = to >= 0 && copy_content(folder, path, from, to);
    if (to < 0 && errno == EEXIST)
        problem_set(folder->problem, PROBLEM_INVALID_PATH,
                    "no model uses '%s', but a result needs that name; remove the file", path);
    else if (to < 0 || (close(to) != 0 && ok))
        ok = FAIL_ERRNO(folder->problem, "cannot write '%s'", path);
    close(from);
    return ok;
}

static bool write_results(Folder *folder, JobResult *result)
{
    const FileList *files = &folder->files;

    folder->total = folder->models.total_size;
    for (size_t i = 0; i < files->count; i++)
        folder->total += is_companion(folder, &files->entries[i]) ? files->entries[i].size : 0;

    for (size_t i = 0; i < folder->models.count; i++)
        if (!optimize_model(folder, &folder->models.entries[i], result))
            return false;
    for (size_t i = 0; !folder->refused && i < files->count; i++)
        if (is_companion(folder, &files->entries[i]) &&
            !copy_companion(folder, files->entries[i].path))
            return false;
    return !folder->refused;
}

bool folder_optimize(const Pipeline *pipeline, const char *input, const char *output,
                     JobResult *result, Problem *problem)
{
    Folder folder = {.pipeline = pipeline, .input = input, .output = output, .problem = problem};

    bool ok = files_list(input, &folder.files, problem) && find_models(&folder) &&
              links_find(pipeline, input, &folder.models, &folder.links, problem) &&
              write_results(&folder, result);
    links_free(&folder.links);
    file_list_free(&folder.files);
    file_list_free(&folder.models);
    file_list_free(&folder.data);
    return ok;
}
