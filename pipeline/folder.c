#include "pipeline/folder.h"

#include "pipeline/bits.h"
#include "pipeline/chains.h"
#include "pipeline/companions.h"
#include "pipeline/contents.h"
#include "pipeline/generation.h"
#include "pipeline/links.h"
#include "pipeline/merged_decoder.h"
#include "pipeline/options.h"
#include "pipeline/repeats.h"
#include "pipeline/samples/assign.h"
#include "pipeline/sequence.h"
#include "pipeline/shared_beams.h"
#include "support/permissions.h"

#include <stdlib.h>
#include <sys/stat.h>

enum {
    MODELS_PER_CHAIN = 8
}; /* on the progress bar, the models take this many times the chains' share */

typedef struct {
    const Pipeline *pipeline;
    const char *input, *output;
    Contents contents;
    Program program;
    Bits bits;
    Generation generation;
    MergedDecoder merged;
    bool merges;
    json_t *samples;
    json_t **options;     /* of each model */
    uint64_t done, total; /* bytes, for progress */
    uint64_t written;     /* but for the shared data files */
    bool refused;         /* a model, by verification: the others are still run, for the report */
    Problem *problem;
} Folder;

static Path original_of(const Folder *folder, size_t model)
{
    return path_format("%s/%s", folder->input, folder->contents.models.entries[model].path);
}

/* The folder's, with one model's options. It does not move the progress bar. */
static Pipeline pipeline_of(const Folder *folder, size_t model)
{
    Pipeline pipeline = *folder->pipeline;
    double done = progress_fraction(folder->done, folder->total);

    pipeline.progress = progress_part(&pipeline.progress, done, done);
    pipeline.options = folder->options[model];
    pipeline.samples = folder->samples;
    pipeline.path = folder->contents.models.entries[model].path;
    pipeline.is_among_several = folder->contents.models.count > 1;
    return pipeline;
}

/* With those of its plan. NULL on failure. */
static OnnxfuseOptions *parse_options(const Folder *folder, size_t model)
{
    Pipeline pipeline = pipeline_of(folder, model);
    OnnxfuseOptions *options =
        pipeline_options_for(&pipeline, original_of(folder, model).text, folder->problem);

    if (!options)
        problem_prefix(folder->problem, pipeline.path);
    return options;
}

static bool link_models(Folder *folder)
{
    Pipeline pipeline = *folder->pipeline;

    pipeline.progress = progress_part(&pipeline.progress, 0, 0);
    if (!program_read(&pipeline, folder->input, &folder->contents.models, &folder->program,
                      folder->problem))
        return false;
    bool ok =
        (folder->options = calloc(folder->contents.models.count, sizeof *folder->options)) != NULL;
    for (size_t i = 0; ok && i < folder->contents.models.count; i++)
        ok = (folder->options[i] = program_options_for(&folder->program, i, pipeline.options)) !=
             NULL;
    return ok || FAIL_MEMORY(folder->problem);
}

/* A plan may be what asks for search.onnx, or for an option that stands against it. */
static bool prepare_generation(Folder *folder)
{
    Pipeline pipeline = *folder->pipeline;
    OnnxfuseOptions *options = parse_options(folder, 0);
    json_auto_t *list = options ? onnxfuse_options_spell(options, NULL) : NULL;

    pipeline.options = list;
    bool ok =
        options && (list || FAIL_MEMORY(folder->problem)) &&
        options_add(list, "search", onnxfuse_options_get(options, "search"), folder->problem) &&
        generation_prepare(&pipeline, &folder->contents, folder->input, folder->output,
                           &folder->generation, folder->problem);
    onnxfuse_options_free(options);
    return ok;
}

static bool assign_samples(Folder *folder)
{
    Pipeline pipeline = pipeline_of(folder, 0);

    return !pipeline_verifies(&pipeline) ||
           (folder->samples = samples_of_folder(&pipeline, folder->input, &folder->contents.files,
                                                &folder->program, folder->problem));
}

/* A plan has the bits already. */
static bool settle_bits(Folder *folder)
{
    if (folder->contents.models.count == 1 || folder->pipeline->plans ||
        !options_have(folder->pipeline->options, "precision", "int4"))
        return true;
    for (size_t i = 0; i < folder->contents.models.count; i++) {
        Pipeline pipeline = pipeline_of(folder, i);
        if (!bits_add_model(&folder->bits, &pipeline, i, original_of(folder, i).text,
                            folder->problem)) {
            problem_prefix(folder->problem, pipeline.path);
            return false;
        }
    }
    bits_settle(&folder->bits);
    for (size_t i = 0; i < folder->contents.models.count; i++)
        if (!bits_add_options(&folder->bits, i, folder->options[i], folder->problem))
            return false;
    return true;
}

static bool arrange_storage(Folder *folder)
{
    OnnxfuseOptions *options = parse_options(folder, 0);
    if (!options)
        return false;

    bool shares_all = option_is(options, "storage", "shared");
    onnxfuse_options_free(options);
    folder->merges =
        shares_all && merged_decoder_find(&folder->program, &folder->contents, &folder->merged);
    return storage_arrange(&folder->contents.storage, &folder->contents.models, folder->output,
                           shares_all, folder->problem);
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

    uint64_t written = folder->written + storage_bytes(&folder->contents.storage);
    return written <= pipeline->settings->max_unpacked || written <= slack ||
           (written - slack) / factor <= folder->contents.files.total_size ||
           FAIL(
               folder->problem, PROBLEM_UNPACK_LIMIT,
               "the results come to %s, from files of %s; send fewer models, or raise max_unpacked",
               text_size(written).text, text_size(folder->contents.files.total_size).text);
}

static bool copy_sharing(const Pipeline *pipeline, const char *from, const char *to,
                         Problem *problem)
{
    Progress progress = progress_part(&pipeline->progress, 1, 1);
    ProgressRelay relay = {.progress = &progress};
    OnnxfuseJob job = pipeline_job(pipeline, from, &relay);
    OnnxfuseError error;

    job.output = to;
    job.data_files = pipeline->data_names.at;
    job.n_data_files = pipeline->data_names.count;
    return onnxfuse_copy_sharing(&job, pipeline->shared, &error) == ONNXFUSE_OK ||
           pipeline_job_failed(&relay, &error, problem);
}

/* Nothing leaves a shared file again, so drafts have files of their own until one has passed. */
static bool verify_then_share(const Pipeline *pipeline, const char *input, const char *output,
                              JobResult *result, Problem *problem)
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

/* The next `size` bytes' part of the progress bar. */
static Progress advance(Folder *folder, uint64_t size)
{
    double from = progress_fraction(folder->done, folder->total);

    folder->done += size;
    return progress_part(&folder->pipeline->progress, from,
                         progress_fraction(folder->done, folder->total));
}

/* Makes `path` from `original`, with the options and the store of one of the folder's models. */
static bool optimize_like(Folder *folder, size_t model, const char *original, const char *path,
                          JobResult *result)
{
    Path output = path_format("%s/%s", folder->output, path);
    Pipeline pipeline = pipeline_of(folder, model);
    Store *store = folder->contents.storage.placements[model].store;

    pipeline.path = path;
    pipeline.progress = advance(folder, folder->contents.models.entries[model].size);
    pipeline.data_names = storage_names(&folder->contents.storage, model);
    pipeline.shared = store ? &store->data : NULL;
    pipeline.shares_weights = store && pipeline.is_among_several;
    if (!files_make_parents(output.text) || (store && !files_make_parents(store->paths[0])))
        return FAIL_ERRNO(folder->problem, "cannot create the folder of '%s'", path);

    Problem problem;
    bool ok = (store && pipeline_verifies(&pipeline) ? verify_then_share : sequence_run)(
        &pipeline, original, output.text, result, &problem);
    if (!ok && (!folder->refused || !pipeline_refused(&problem))) {
        *folder->problem = problem;
        problem_prefix(folder->problem, path);
    }
    if (!ok && !pipeline_refused(&problem))
        return false;
    folder->refused |= !ok;
    storage_limit_permissions(&folder->contents.storage, model, folder->input);
    return count_output(folder, output.text, &pipeline);
}

static Path result_of(const Folder *folder, size_t model)
{
    return path_format("%s/%s", folder->output, folder->contents.models.entries[model].path);
}

static bool write_merged_decoder(Folder *folder, JobResult *result)
{
    const MergedDecoder *merged = &folder->merged;
    Pipeline pipeline = pipeline_of(folder, merged->first);
    Path scratch, output = path_format("%s/%s", folder->output, merged->path.text);
    bool is_made;

    if (!files_make_scratch(folder->output, &scratch))
        return FAIL_ERRNO(folder->problem, "cannot write '%s'", merged->path.text);
    Path original = path_format("%s/%s", scratch.text, path_name(merged->path.text));
    bool ok = merged_decoder_make(&pipeline, original_of(folder, merged->first).text,
                                  original_of(folder, merged->later).text, original.text, &is_made,
                                  folder->problem) &&
              (!is_made ||
               optimize_like(folder, merged->first, original.text, merged->path.text, result));
    files_remove_tree(scratch.text);
    permissions_limit(output.text, result_of(folder, merged->first).text);
    permissions_limit(output.text, result_of(folder, merged->later).text);
    return ok && !folder->refused;
}

static bool do_without_merged_decoder(const Folder *folder, JobResult *result, const char *cause)
{
    return json_array_append_new(result->models[folder->merged.later].outcome.warnings,
                                 json_sprintf("no merged decoder was added: %s", cause)) == 0 ||
           FAIL_MEMORY(folder->problem);
}

/* The steps do its work too, so where it alone is refused, the job goes on. */
static bool add_merged_decoder(Folder *folder, JobResult *result)
{
    const MergedDecoder *merged = &folder->merged;
    const Problem *problem = folder->problem;
    size_t n_models = result->n_models;

    /* The user's inputs, which may be what showed the fault, do not fit the merged decoder. */
    if (result->models[merged->first].is_repaired || result->models[merged->later].is_repaired)
        return do_without_merged_decoder(
            folder, result, "it would lack what repair=on changed in the two decoders");
    if (write_merged_decoder(folder, result))
        return true;
    if (!pipeline_refused(problem) && problem->code != PROBLEM_INVALID_OPTION &&
        problem->code != PROBLEM_MODEL_LIMIT && problem->code != PROBLEM_MEMORY_LIMIT)
        return false;
    result_keep_first(result, n_models);
    return do_without_merged_decoder(folder, result, problem->detail);
}

static uint64_t share_of_chains(const Folder *folder)
{
    bool runs = folder->program.n_links && pipeline_verifies(folder->pipeline);

    return runs ? folder->contents.models.total_size / MODELS_PER_CHAIN + 1 : 0;
}

static bool run_chains(Folder *folder, OnnxfuseOptions **options, JobResult *result)
{
    Pipeline pipeline = *folder->pipeline;

    for (size_t i = 0; i < folder->contents.models.count; i++)
        if (!(options[i] = parse_options(folder, i)))
            return false;
    pipeline.progress = advance(folder, share_of_chains(folder));
    pipeline.samples = folder->samples;
    return chains_verify(
        &(ChainsRequest){&pipeline, &folder->program, options, folder->input, folder->output},
        result, folder->problem);
}

static bool verify_chains(Folder *folder, JobResult *result)
{
    if (!share_of_chains(folder))
        return true;

    OnnxfuseOptions **options = calloc(folder->contents.models.count, sizeof *options);
    bool ok = options ? run_chains(folder, options, result) : FAIL_MEMORY(folder->problem);
    for (size_t i = 0; options && i < folder->contents.models.count; i++)
        onnxfuse_options_free(options[i]);
    free(options);
    return ok;
}

static bool check_beams(const Folder *folder)
{
    Pipeline pipeline = pipeline_of(folder, 0);
    OnnxfuseOptions *options = parse_options(folder, 0);
    bool ok = options && (!folder->program.n_links || !option_is(options, "beams", "shared") ||
                          shared_beams_check(&pipeline, folder->output, &folder->contents.models,
                                             folder->problem));

    onnxfuse_options_free(options);
    return ok;
}

static bool suggest_storage(const Folder *folder, JobResult *result)
{
    size_t model = storage_find_repeater(&folder->contents.storage, &folder->program);
    if (model == result->n_models)
        return true;

    Pipeline pipeline = pipeline_of(folder, model);
    Hint hint = {"storage=shared",
                 .detail = "stores the weights that the models share once, in one data file; load "
                           "the folder from a disk, not file by file from a hub"};
    if (!repeats_count(&pipeline, &folder->contents.models, folder->output, &hint.bytes_saved,
                       folder->problem))
        return false;
    return onnxfuse_outcome_add_hint(&result->models[model].outcome, hint) ||
           FAIL_MEMORY(folder->problem);
}

static bool add_search(Folder *folder, JobResult *result)
{
    const Generation *generation = &folder->generation;

    if (!generation->is_wanted) {
        Pipeline pipeline = pipeline_of(folder, 0);
        return generation_suggest(&pipeline, &folder->contents, folder->input, &folder->program,
                                  result, folder->problem);
    }

    Pipeline pipeline = pipeline_of(folder, generation->models[PART_LATER]);
    OnnxfuseOptions *options = parse_options(folder, generation->models[PART_LATER]);
    bool ok = options && generation_finish(&pipeline, generation, options, result, folder->problem);
    onnxfuse_options_free(options);
    return ok;
}

static bool write_results(Folder *folder, JobResult *result)
{
    uint64_t companions = companions_size(&folder->contents);

    result->links = links_to_json(&folder->program);
    result->chains = json_array();
    folder->total = folder->contents.models.total_size + share_of_chains(folder);
    folder->total +=
        folder->merges ? folder->contents.models.entries[folder->merged.first].size : 0;
    folder->total += companions;

    for (size_t i = 0; i < folder->contents.models.count; i++)
        if (!optimize_like(folder, i, original_of(folder, i).text,
                           folder->contents.models.entries[i].path, result))
            return false;
    if (folder->refused || !check_beams(folder) || !verify_chains(folder, result) ||
        !add_search(folder, result) || !suggest_storage(folder, result) ||
        (folder->merges && !add_merged_decoder(folder, result)))
        return false;
    Progress progress = advance(folder, companions);
    return companions_copy(&folder->contents, folder->input, folder->output, &progress,
                           folder->problem);
}

static void free_folder(Folder *folder)
{
    for (size_t i = 0; folder->options && i < folder->contents.models.count; i++)
        json_decref(folder->options[i]);
    free(folder->options);
    json_decref(folder->samples);
    program_free(&folder->program);
    generation_free(&folder->generation);
    bits_free(&folder->bits);
    contents_free(&folder->contents);
}

bool folder_optimize(const Pipeline *pipeline, const char *input, const char *output,
                     JobResult *result, Problem *problem)
{
    Folder folder = {.pipeline = pipeline, .input = input, .output = output, .problem = problem};

    bool ok = contents_read(pipeline, input, &folder.contents, problem) && link_models(&folder) &&
              prepare_generation(&folder) && assign_samples(&folder) && settle_bits(&folder) &&
              arrange_storage(&folder) && write_results(&folder, result);
    free_folder(&folder);
    return ok;
}
