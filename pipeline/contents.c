#include "pipeline/contents.h"

#include "pipeline/folder.h"

typedef struct {
    const Pipeline *pipeline;
    const char *input;
    Contents *contents;
    Problem *problem;
} Finder;

typedef struct {
    Path base;
    FileList *data;
    bool out_of_memory;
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
        search->out_of_memory |= !file_list_add(search->data, path.text, 0);
}

bool folder_add_data_files(const JobSettings *settings, const Progress *progress,
                           const char *folder, const char *path, FileList *data, Problem *problem)
{
    DataSearch search = {path_folder(path), data, false};
    Path model = path_format("%s/%s", folder, path);
    Progress still = progress_part(progress, 0, 0);
    ProgressRelay relay = {.progress = &still};
    OnnxfuseJob job = pipeline_job(&(Pipeline){.settings = settings}, model.text, &relay);
    OnnxfuseError error;

    if (onnxfuse_job_data_files(&job, note_data_file, &search, &error) == ONNXFUSE_OK)
        return !search.out_of_memory || FAIL_MEMORY(problem);
    pipeline_job_failed(&relay, &error, problem);
    if (!relay.reason.code)
        problem_prefix(problem, path);
    return false;
}

static bool add_model(Finder *finder, const FileEntry *file)
{
    FileList own = {0};
    uint64_t size = file->size;
    bool ok = folder_add_data_files(finder->pipeline->settings, &finder->pipeline->progress,
                                    finder->input, file->path, &own, finder->problem);

    for (size_t i = 0; ok && i < own.count; i++) {
        const FileEntry *data = file_list_find(&finder->contents->files, own.entries[i].path);
        size += data ? data->size : 0;
        ok = file_list_add(&finder->contents->data, own.entries[i].path, 0) ||
             FAIL_MEMORY(finder->problem);
    }
    if (!ok) {
        file_list_free(&own);
        return false;
    }
    return (storage_add_model(&finder->contents->storage, &own) &&
            file_list_add(&finder->contents->models, file->path, size)) ||
           FAIL_MEMORY(finder->problem);
}

static bool fail_without_model(const Finder *finder)
{
    static const char *const checkpoints[] = {".safetensors", ".pt", ".pth", ".pkl", "_model.bin"};
    const FileList *files = &finder->contents->files;

    for (size_t i = 0; i < files->count; i++)
        for (size_t kind = 0; kind < COUNT(checkpoints); kind++)
            if (text_ends_with_any_case(files->entries[i].path, checkpoints[kind]))
                return FAIL(finder->problem, PROBLEM_NO_MODEL,
                            "there is no ONNX model, but a PyTorch or safetensors checkpoint "
                            "('%s'); export it to ONNX first",
                            files->entries[i].path);
    return FAIL(finder->problem, PROBLEM_NO_MODEL,
                "there is no ONNX model among the %zu files; include the .onnx file", files->count);
}

static bool is_limit(ProblemCode code)
{
    return code == PROBLEM_MODEL_LIMIT || code == PROBLEM_MEMORY_LIMIT ||
           code == PROBLEM_TIME_LIMIT || code == PROBLEM_CANCELLED;
}

/* The models are the files named *.onnx or, where none is, the files that read as one. */
static bool find_models(Finder *finder)
{
    const FileList *files = &finder->contents->files;
    bool named = false;

    for (size_t i = 0; i < files->count; i++)
        named |= folder_is_model_name(files->entries[i].path);
    for (size_t i = 0; i < files->count; i++) {
        if (named && !folder_is_model_name(files->entries[i].path))
            continue;
        if (!progress_report(&finder->pipeline->progress, "load", 0, finder->problem))
            return false;
        if (!add_model(finder, &files->entries[i]) && (named || is_limit(finder->problem->code)))
            return false;
    }
    file_list_sort(&finder->contents->data);
    return finder->contents->models.count > 0 || fail_without_model(finder);
}

bool contents_read(const Pipeline *pipeline, const char *input, Contents *contents,
                   Problem *problem)
{
    return files_list(input, &contents->files, problem) &&
           find_models(&(Finder){pipeline, input, contents, problem});
}

bool contents_is_companion(const Contents *contents, const FileEntry *file)
{
    return !file_list_find(&contents->models, file->path) &&
           !file_list_find(&contents->data, file->path);
}

void contents_free(Contents *contents)
{
    storage_free(&contents->storage);
    file_list_free(&contents->files);
    file_list_free(&contents->models);
    file_list_free(&contents->data);
}
