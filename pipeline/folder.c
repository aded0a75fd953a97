#include "pipeline/folder.h"

#include "pipeline/bits.h"
#include "pipeline/chains.h"
#include "pipeline/core_job.h"
#include "pipeline/links.h"
#include "pipeline/options.h"
#include "pipeline/result.h"
#include "pipeline/sequence.h"
#include "pipeline/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COPY_STEP = 16 << 20 };
enum { MODELS_PER_CHAIN = 8 }; /* on the progress bar, the models take this many times the chains' share */

typedef struct {
    const Pipeline *pipeline;
    const char *input, *output;
    FileList files;
    FileList models; /* each with the size of its external data included */
    FileList data;
    Program program;
    Bits bits;
    Storage storage;
    ModelResult *results; /* one for each model */
    uint64_t done, total; /* bytes, for progress */
    uint64_t written;     /* but for the shared data files */
    json_t *reports;
    bool refused; /* a model, by verification: the others are still run, for the report */
    Problem *problem;
} Folder;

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
    CoreJob core;

    core_job_begin(&core, settings, progress, model.text);
    onnxfuse_job_data_files(&core.job, note_data_file, &search, &core.error);
    return core_job_end(&core, path, problem) && (!search.out_of_memory || FAIL_MEMORY(problem));
}

static bool add_model(Folder *folder, const FileEntry *file)
{
    FileList own = {0};
    uint64_t size = file->size;
    bool ok = folder_add_data_files(folder->pipeline->settings, &folder->pipeline->progress,
                                    folder->input, file->path, &own, folder->problem);

    for (size_t i = 0; ok && i < own.count; i++) {
        const FileEntry *data = file_list_find(&folder->files, own.entries[i].path);
        size += data ? data->size : 0;
        ok = file_list_add(&folder->data, own.entries[i].path, 0) || FAIL_MEMORY(folder->problem);
    }
    if (!ok) {
        file_list_free(&own);
        return false;
    }
    return (storage_add_model(&folder->storage, &own) &&
            file_list_add(&folder->models, file->path, size)) ||
           FAIL_MEMORY(folder->problem);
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

static Path original_of(const Folder *folder, size_t model)
{
    return path_format("%s/%s", folder->input, folder->models.entries[model].path);
}

static bool settle_bits(Folder *folder)
{
    Pipeline pipeline = *folder->pipeline;

    if (folder->models.count == 1 || !options_have(pipeline.options, "precision", "int4"))
        return true;
    for (size_t i = 0; i < folder->models.count; i++) {
        pipeline.options = folder->results[i].options;
        if (!bits_add_model(&folder->bits, &pipeline, i, original_of(folder, i).text,
                            folder->problem)) {
            problem_prefix(folder->problem, folder->models.entries[i].path);
            return false;
        }
    }
    bits_settle(&folder->bits);
    for (size_t i = 0; i < folder->models.count; i++)
        if (!bits_add_options(&folder->bits, i, folder->results[i].options, folder->problem))
            return false;
    return true;
}

/* What each model is to do so that they all go together. */
static bool prepare(Folder *folder)
{
    const Pipeline *pipeline = folder->pipeline;

    if (!program_read(pipeline, folder->input, &folder->models, &folder->program, folder->problem))
        return false;
    folder->results = calloc(folder->models.count, sizeof(ModelResult));
    if (!folder->results || !storage_arrange(&folder->storage, &folder->models, folder->output,
                                             options_have(pipeline->options, "storage", "shared")))
        return FAIL_MEMORY(folder->problem);
    for (size_t i = 0; i < folder->models.count; i++)
        if (!(folder->results[i].options = program_options_for(&folder->program, i, pipeline->options)))
            return FAIL_MEMORY(folder->problem);
    return settle_bits(folder);
}

static uint64_t size_of_file(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* The core bounds each result by its own input. Many models over one data file multiply that. */
static bool count_output(Folder *folder, const char *output, const Pipeline *pipeline)
{
    const uint64_t slack = (uint64_t)256 << 20, factor = 4;
    const DataNames *names = &pipeline->data_names;

    folder->written += size_of_file(output);
    if (!pipeline->shared && !names->count)
        folder->written += size_of_file(PATH("%s.data", output));
    for (size_t i = 0; !pipeline->shared && i < names->count; i++)
        folder->written += size_of_file(PATH("%s%s", path_folder(output).text, names->at[i]));

    uint64_t written = folder->written + storage_bytes(&folder->storage);
    return written <= pipeline->settings->max_unpacked || written <= slack ||
           (written - slack) / factor <= folder->files.total_size ||
           FAIL(
               folder->problem, PROBLEM_UNPACK_LIMIT,
               "the results come to %s, from files of %s; send fewer models, or raise max_unpacked",
               text_size(written).text, text_size(folder->files.total_size).text);
}

static bool copy_sharing(const Pipeline *pipeline, const char *from, const char *to,
                         Problem *problem)
{
    Progress progress = progress_part(&pipeline->progress, 1, 1);
    CoreJob core;

    core_job_begin(&core, pipeline->settings, &progress, from);
    core.job.output = to;
    core.job.data_files = pipeline->data_names.at;
    core.job.n_data_files = pipeline->data_names.count;
    onnxfuse_copy_sharing(&core.job, pipeline->shared, &core.error);
    return core_job_end(&core, NULL, problem);
}

/* Nothing leaves a shared file again, so drafts have files of their own until one has passed. */
static bool verify_then_share(const Pipeline *pipeline, const char *input, const char *output,
                              OnnxfuseResult *result, Problem *problem)
{
    Pipeline alone = *pipeline;
    Path scratch;

    alone.shared = NULL;
    alone.data_names.count = 0;
    if (!files_make_scratch(path_folder(output).text, &scratch))
        return FAIL_ERRNO(problem, "cannot write '%s'", output);
    Path passed = path_format("%s/%s", scratch.text, path_name(output));
    bool ok = sequence_run(&alone, input, passed.text, result, problem) &&
              copy_sharing(pipeline, passed.text, output, problem);
    files_remove_tree(scratch.text);
    return ok;
}

/* The folder's, for the next model. */
static Pipeline pipeline_for(Folder *folder, size_t model)
{
    Pipeline pipeline = *folder->pipeline;
    Store *store = folder->storage.placements[model].store;
    double from = progress_fraction(folder->done, folder->total);

    folder->done += folder->models.entries[model].size;
    pipeline.progress =
        progress_part(&pipeline.progress, from, progress_fraction(folder->done, folder->total));
    pipeline.options = folder->results[model].options;
    pipeline.data_names = storage_names(&folder->storage, model);
    pipeline.shared = store ? &store->data : NULL;
    return pipeline;
}

static bool optimize_model(Folder *folder, size_t model, OnnxfuseResult *result)
{
    const char *path = folder->models.entries[model].path;
    Path output = path_format("%s/%s", folder->output, path);
    Pipeline pipeline = pipeline_for(folder, model);

    if (!files_make_parents(output.text) ||
        (pipeline.shared && !files_make_parents(pipeline.shared->paths[0])))
        return FAIL_ERRNO(folder->problem, "cannot create the folder of '%s'", path);

    Problem problem;
    bool ok = (pipeline.shared && pipeline_verifies(&pipeline) ? verify_then_share : sequence_run)(
        &pipeline, original_of(folder, model).text, output.text, result, &problem);
    if (!ok && (!folder->refused || !pipeline_refused(&problem))) {
        *folder->problem = problem;
        problem_prefix(folder->problem, path);
    }
    if (!ok && !pipeline_refused(&problem))
        return false;
    folder->refused |= !ok;
    storage_limit_permissions(&folder->storage, model, folder->input);
    if (!count_output(folder, output.text, &pipeline))
        return false;
    if (folder->models.count == 1)
        return true;

    folder->results[model].has_passed = strstr(result->summary, "verification passed");
    ok = !result->report || result_collect(folder->reports, path, result->report, folder->problem);
    free(result->report);
    result->report = NULL;
    return ok;
}

static uint64_t share_of_chains(const Folder *folder)
{
    bool runs = folder->program.n_links && pipeline_verifies(folder->pipeline);

    return runs ? folder->models.total_size / MODELS_PER_CHAIN + 1 : 0;
}

static bool verify_chains(Folder *folder, json_t *reports)
{
    Pipeline pipeline = *folder->pipeline;
    double from = progress_fraction(folder->done, folder->total);

    if (folder->refused || !share_of_chains(folder))
        return true;
    folder->done += share_of_chains(folder);
    pipeline.progress =
        progress_part(&pipeline.progress, from, progress_fraction(folder->done, folder->total));
    folder->refused = !chains_verify(&(ChainsRequest){&pipeline, &folder->program, folder->results,
                                                      folder->input, folder->output},
                                     reports, folder->problem);
    return !folder->refused || pipeline_refused(folder->problem);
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

static bool write_results(Folder *folder, OnnxfuseResult *result)
{
    const FileList *files = &folder->files;
    json_auto_t *chains = json_array();

    folder->total = folder->models.total_size + share_of_chains(folder);
    for (size_t i = 0; i < files->count; i++)
        folder->total += is_companion(folder, &files->entries[i]) ? files->entries[i].size : 0;

    for (size_t i = 0; i < folder->models.count; i++)
        if (!optimize_model(folder, i, result))
            return false;
    if (!verify_chains(folder, chains))
        return false;
    for (size_t i = 0; !folder->refused && i < files->count; i++)
        if (is_companion(folder, &files->entries[i]) &&
            !copy_companion(folder, files->entries[i].path))
            return false;

    json_auto_t *program = json_pack("{so sO}", "links", links_to_json(&folder->program), "chains", chains);
    return (folder->models.count == 1 || result_merge(folder->reports, program, result, folder->problem)) &&
           !folder->refused;
}

static void free_folder(Folder *folder)
{
    for (size_t i = 0; folder->results && i < folder->models.count; i++)
        json_decref(folder->results[i].options);
    free(folder->results);
    program_free(&folder->program);
    bits_free(&folder->bits);
    storage_free(&folder->storage);
    file_list_free(&folder->files);
    file_list_free(&folder->models);
    file_list_free(&folder->data);
}

bool folder_optimize(const Pipeline *pipeline, const char *input, const char *output,
                     OnnxfuseResult *result, Problem *problem)
{
    json_auto_t *reports = json_array();
    Folder folder = {.pipeline = pipeline,
                     .input = input,
                     .output = output,
                     .reports = reports,
                     .problem = problem};

    result->report = NULL;
    bool ok = files_list(input, &folder.files, problem) && find_models(&folder) &&
              prepare(&folder) &&
              write_results(&folder, result);
    if (!ok && !pipeline_refused(problem)) {
        free(result->report);
        result->report = NULL;
    }
    free_folder(&folder);
    return ok;
}
