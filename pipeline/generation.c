#include "pipeline/generation.h"

#include "pipeline/options.h"
#include "support/permissions.h"

#include <stdlib.h>
#include <string.h>

#define MODEL_NAME "search.onnx"
#define CONFIG_NAME "generation_config.json"
#define MAX_CONFIG_BYTES ((uint64_t)1 << 20)

/* The model that gives `model` its states, or its first cache. */
static size_t source_of(const Program *program, size_t model, bool is_cache)
{
    for (const Link *link = program->links; link < program->links + program->n_links; link++)
        if (link->input->model == model && link->output->model != model &&
            link->is_cache == is_cache)
            return link->output->model;
    return NO_MODEL;
}

static bool takes_own_cache(const Program *program, size_t model)
{
    for (const Link *link = program->links; link < program->links + program->n_links; link++)
        if (link->input->model == model && link->output->model == model)
            return true;
    return false;
}

/* A later step that gets its first cache from a merged decoder adds nothing to that one. */
static bool is_decoder(const Program *program, size_t model)
{
    return takes_own_cache(program, model) &&
           !takes_own_cache(program, source_of(program, model, true));
}

/* Of several decoders, the one with the shortest path is most likely the plain export. But one that
 * has a first step beside it comes before a merged one. */
static bool is_preferred(const Program *program, size_t model, size_t other)
{
    const FileEntry *models = program->models->entries;
    bool has_first = source_of(program, model, true) != NO_MODEL;

    if (has_first != (source_of(program, other, true) != NO_MODEL))
        return has_first;
    return strlen(models[model].path) < strlen(models[other].path);
}

/* False if no model goes on from its own cache. */
static bool find_parts(const Program *program, size_t models[PART_COUNT])
{
    size_t later = NO_MODEL;

    for (size_t model = 0; model < program->models->count; model++)
        if (is_decoder(program, model) &&
            (later == NO_MODEL || is_preferred(program, model, later)))
            later = model;
    size_t first = source_of(program, later, true);
    models[PART_LATER] = later;
    models[PART_FIRST] = first;
    models[PART_ENCODER] = source_of(program, first == NO_MODEL ? later : first, false);
    return later != NO_MODEL;
}

/* Beside the model, or in the nearest folder above it. */
static const FileEntry *find_config(const Contents *contents, size_t model)
{
    Path folder = path_folder(contents->models.entries[model].path);

    for (;;) {
        const FileEntry *found =
            file_list_find(&contents->files, PATH("%s" CONFIG_NAME, folder.text));
        if (found || !*folder.text)
            return found;
        folder = path_folder(path_without_final_slash(folder.text).text);
    }
}

static bool read_config(Generation *generation, Problem *problem)
{
    const FileEntry *file = find_config(generation->contents, generation->models[PART_LATER]);
    json_error_t error;

    if (!file)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "search=on needs the model's " CONFIG_NAME " in the folder");
    if (file->size > MAX_CONFIG_BYTES)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "search=on: '%s' is larger than %s",
                    file->path, text_size(MAX_CONFIG_BYTES).text);
    json_t *config = generation->request.config =
        json_load_file(PATH("%s/%s", generation->input, file->path), 0, &error);
    if (!config && json_error_code(&error) == json_error_cannot_open_file)
        return FAIL_ERRNO(problem, "cannot read '%s'", file->path);
    return json_is_object(config) ||
           FAIL(problem, PROBLEM_INVALID_OPTION, "search=on: '%s' is no JSON object%s%s",
                file->path, config ? "" : ": ", config ? "" : error.text);
}

static Part part_of(const Generation *generation, size_t model)
{
    Part part = 0;

    while (part < PART_COUNT && generation->models[part] != model)
        part++;
    return part;
}

static bool describe_parts(Generation *generation, Problem *problem)
{
    const Program *program = &generation->program;
    GeneratorRequest *request = &generation->request;

    for (Part part = 0; part < PART_COUNT; part++) {
        if (generation->models[part] == NO_MODEL)
            continue;
        const char *path = program->models->entries[generation->models[part]].path;
        generation->originals[part] = path_format("%s/%s", generation->input, path);
        generation->results[part] = path_format("%s/%s", generation->output, path);
        request->originals[part] = generation->originals[part].text;
        request->results[part] = generation->results[part].text;
    }
    if (!(request->links = generation->links = calloc(program->n_links, sizeof(PartLink))))
        return FAIL_MEMORY(problem);
    for (const Link *link = program->links; link < program->links + program->n_links; link++) {
        PartLink own = {part_of(generation, link->output->model),
                        part_of(generation, link->input->model), link->output->port.name,
                        link->input->port.name};
        if (own.from != PART_COUNT && own.to != PART_COUNT)
            generation->links[request->n_links++] = own;
    }
    return true;
}

static Path path_beside(const Contents *contents, size_t model)
{
    return path_format("%s" MODEL_NAME, path_folder(contents->models.entries[model].path).text);
}

static bool is_vacant(const Contents *contents, const char *path)
{
    return !file_list_find(&contents->files, path) &&
           !file_list_find(&contents->files, PATH("%s.data", path));
}

static bool name_model(Generation *generation, Problem *problem)
{
    generation->path = path_beside(generation->contents, generation->models[PART_LATER]);
    return is_vacant(generation->contents, generation->path.text) ||
           FAIL(problem, PROBLEM_INVALID_PATH,
                "search=on writes '%s', but the folder has that file or its data; remove it",
                generation->path.text);
}

static void ignore_generator(void *context, const Generator *generator)
{
    (void)context;
    (void)generator;
}

static bool check_request(const Pipeline *pipeline, const Generation *generation, Problem *problem)
{
    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, NULL, &relay);
    OnnxfuseError error;

    if (options_have(pipeline->options, "tokens", "first"))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "search=on reads the last token's logits, which tokens=first cuts off");
    return onnxfuse_read_generator(&job, &generation->request, ignore_generator, NULL, &error) ==
               ONNXFUSE_OK ||
           pipeline_job_failed(&relay, &error, problem);
}

static bool make_request(const Pipeline *pipeline, Generation *generation, Problem *problem)
{
    return name_model(generation, problem) && read_config(generation, problem) &&
           describe_parts(generation, problem) && check_request(pipeline, generation, problem);
}

bool generation_prepare(const Pipeline *pipeline, const Contents *contents, const char *input,
                        const char *output, Generation *generation, Problem *problem)
{
    Pipeline unmoving = *pipeline;

    unmoving.progress = progress_part(&pipeline->progress, 0, 0);
    *generation = (Generation){options_have(pipeline->options, "search", "on"), contents, input,
                               .output = output};
    if (!generation->is_wanted)
        return true;
    if (!program_link(&unmoving, input, &contents->models, &generation->program, problem))
        return false;
    if (!find_parts(&generation->program, generation->models))
        return FAIL(
            problem, PROBLEM_INVALID_OPTION,
            "search=on needs a decoder that takes a key/value cache; export one 'with-past'");
    return make_request(&unmoving, generation, problem);
}

/* It holds the weights of all parts, so it is no more readable than any of their results. */
static void limit_permissions(const Generation *generation, const char *model)
{
    const Storage *storage = &generation->contents->storage;
    const Store *store = storage->placements[generation->models[PART_LATER]].store;

    for (Part part = 0; part < PART_COUNT; part++) {
        const char *result = generation->request.results[part];
        if (!result)
            continue;
        permissions_limit(model, result);
        permissions_limit(PATH("%s.data", model), result);
        for (size_t i = 0; store && i < store->files.count; i++)
            permissions_limit(store->paths[i], result);
    }
}

static bool write_model(const Pipeline *pipeline, const Generation *generation,
                        const OnnxfuseOptions *options, Problem *problem)
{
    const Storage *storage = &generation->contents->storage;
    size_t later = generation->models[PART_LATER];
    Store *store = storage->placements[later].store;
    DataNames names = storage_names(storage, later);
    Path model = path_format("%s/%s", generation->output, generation->path.text);
    Progress progress = progress_part(&pipeline->progress, 0, 0);
    ProgressRelay relay = {.progress = &progress};
    OnnxfuseJob job = pipeline_job(pipeline, generation->request.results[PART_LATER], &relay);
    OnnxfuseError error;

    job.output = model.text;
    job.options = options;
    job.data_files = names.at;
    job.n_data_files = store ? names.count : 0;
    if (onnxfuse_write_generator(&job, &generation->request, store ? &store->data : NULL, &error))
        return pipeline_job_failed(&relay, &error, problem);
    limit_permissions(generation, model.text);
    return true;
}

static json_t *list_models(const Generation *generation)
{
    json_t *paths = json_array();

    for (Part part = 0; part < PART_COUNT; part++)
        if (generation->models[part] != NO_MODEL)
            json_array_append_new(
                paths,
                text_to_json(generation->contents->models.entries[generation->models[part]].path));
    return paths;
}

static bool admit(const Generation *generation, const OnnxfuseOptions *options,
                  const JobResult *result, Problem *problem)
{
    const char *detail = text_member(json_object_get(result->search, "verification"), "detail");

    if (result->search_verdict == VERDICT_FAILED)
        return FAIL(problem, PROBLEM_VERIFICATION_FAILED, "'%s' fails verification: %.600s",
                    generation->path.text, detail);
    return result->search_verdict == VERDICT_PASSED || !option_is(options, "verify", "require") ||
           FAIL(problem, PROBLEM_NOT_VERIFIED,
                "verify is 'require', but the verification of '%s' was inconclusive: %.600s",
                generation->path.text, detail);
}

bool generation_finish(const Pipeline *pipeline, const Generation *generation,
                       const OnnxfuseOptions *options, JobResult *result, Problem *problem)
{
    bool verifies = pipeline_verifies(pipeline);

    if (!write_model(pipeline, generation, options, problem))
        return false;
    json_t *verification =
        verifies ? generation_check(pipeline, generation, options, &result->search_verdict, problem)
                 : NULL;
    if (verifies && !verification)
        return false;
    result->search = json_pack("{so so so*}", "path", text_to_json(generation->path.text), "models",
                               list_models(generation), "verification", verification);
    if (!result->search)
        return FAIL_MEMORY(problem);
    return !verifies || admit(generation, options, result, problem);
}

/* Without an encoder, a caller's own loop repeats no work. */
bool generation_suggest(const Pipeline *pipeline, const Contents *contents, const char *input,
                        const Program *program, JobResult *result, Problem *problem)
{
    static const Hint hint = {
        "search=on", .detail = "adds search.onnx, which runs the whole greedy or beam search in "
                               "one call; the gain depends on the decoding loop that it replaces"};
    Generation trial = {.contents = contents, .input = input, .output = "", .program = *program};
    Problem obstacle = {0};

    if (!find_parts(program, trial.models) || trial.models[PART_ENCODER] == NO_MODEL)
        return true;
    bool would_work = make_request(pipeline, &trial, &obstacle);
    trial.program = (Program){0}; /* which is the caller's */
    generation_free(&trial);
    return !would_work ||
           onnxfuse_outcome_add_hint(&result->models[trial.models[PART_LATER]].outcome, hint) ||
           FAIL_MEMORY(problem);
}

void generation_free(Generation *generation)
{
    program_free(&generation->program);
    json_decref(generation->request.config);
    free(generation->links);
}
