#include "pipeline/chains.h"

#include "pipeline/options.h"
#include "pipeline/verify.h"

#include <stdlib.h>
#include <string.h>

#define UNPLACED SIZE_MAX
#define BEING_PLACED (SIZE_MAX - 1)

typedef struct {
    const ChainsRequest *request;
    size_t *groups; /* for each model, another of its chain, or itself */
    size_t *places; /* for each model, its place in its chain */
    ChainMember *members;
    ChainLink *links;
    Chain chain; /* the one that is being run */
    const char *unverified; /* a model of it that has not passed by itself */
    Path scratch;
} Planner;

static size_t group_of(const Planner *planner, size_t model)
{
    while (planner->groups[model] != model)
        model = planner->groups[model] = planner->groups[planner->groups[model]];
    return model;
}

static void find_groups(const Planner *planner)
{
    const Program *program = planner->request->program;

    for (size_t model = 0; model < program->models->count; model++) {
        planner->groups[model] = model;
        planner->places[model] = UNPLACED;
    }
    for (const Link *link = program->links; link < program->links + program->n_links; link++) {
        size_t from = group_of(planner, link->output->model);
        planner->groups[group_of(planner, link->input->model)] = from;
    }
}

/* After the models that it reads. A link that would close a circle is left out. */
static void place(Planner *planner, size_t model)
{
    const Program *program = planner->request->program;
    const Link *end = program->links + program->n_links;
    const ModelResult *result = &planner->request->results[model];
    const char *path = program->models->entries[model].path;
    size_t *places = planner->places;

    if (places[model] != UNPLACED)
        return;
    places[model] = BEING_PLACED;
    for (const Link *link = program->links; link < end; link++)
        if (link->input->model == model)
            place(planner, link->output->model);
    places[model] = planner->chain.n_members++;
    planner->members[places[model]] = (ChainMember){path, result->options};
    if (!result->has_passed)
        planner->unverified = path;
    for (const Link *link = program->links; link < end; link++)
        if (link->input->model == model && places[link->output->model] != BEING_PLACED)
            planner->links[planner->chain.n_links++] =
                (ChainLink){places[link->output->model], places[model], link->output->port.name,
                            link->input->port.name, link->is_cache};
}

static void plan_chain(Planner *planner, size_t group)
{
    const ChainsRequest *request = planner->request;

    planner->chain =
        (Chain){request->input, request->output, planner->members, .links = planner->links};
    planner->unverified = NULL;
    for (size_t model = 0; model < request->program->models->count; model++)
        if (group_of(planner, model) == group)
            place(planner, model);
}

/* Links are guessed, so originals that do not run together say nothing against the results. */
static bool excuse_wrong_link(json_t *verification)
{
    void *first = json_object_iter(json_object_get(verification, "refused_inputs"));

    if (!first || status_of(verification) == VERDICT_FAILED)
        return false;
    status_set(verification, VERDICT_INCONCLUSIVE, "the originals do not run as linked (%s: %s)",
               json_object_iter_key(first), json_string_value(json_object_iter_value(first)));
    return true;
}

static bool admit(const Pipeline *pipeline, json_t *verification, Problem *problem)
{
    if (excuse_wrong_link(verification) || status_of(verification) == VERDICT_PASSED)
        return true;
    if (status_of(verification) == VERDICT_FAILED)
        return FAIL(problem, PROBLEM_VERIFICATION_FAILED,
                    "each model passes verification, but run one after another they fail: %.600s; %s",
                    text_member(verification, "detail"), text_member(verification, "hint"));
    return !options_have(pipeline->options, "verify", "require") ||
           FAIL(problem, PROBLEM_NOT_VERIFIED,
                "verify is 'require', but running the models one after another was inconclusive: %s",
                text_member(verification, "detail"));
}

static bool add_report(const Chain *chain, json_t *verification, json_t *reports, Problem *problem)
{
    json_t *models = json_array();

    for (size_t i = 0; i < chain->n_members; i++)
        json_array_append_new(models, text_to_json(chain->members[i].path));
    return json_array_append_new(reports, json_pack("{so sO}", "models", models, "verification",
                                                    verification)) == 0 ||
           FAIL_MEMORY(problem);
}

/* What a model that is random or too noisy hands on would fail any chain. */
static bool skip_chain(const Planner *planner, json_t *reports, Problem *problem)
{
    json_auto_t *verification = json_object();

    status_set(verification, VERDICT_INCONCLUSIVE, "it was not run, as '%s' has not passed by itself",
               planner->unverified);
    return add_report(&planner->chain, verification, reports, problem);
}

static bool run_chain(const Planner *planner, json_t *reports, Problem *problem)
{
    const Pipeline *pipeline = planner->request->pipeline;
    const ChainMember *last = &planner->members[planner->chain.n_members - 1];
    Path original = path_format("%s/%s", planner->chain.input, last->path);
    Baseline baseline = {pipeline->settings, original.text, pipeline->feeds,
                         .scratch = planner->scratch.text};
    Check check = {&baseline, .chain = &planner->chain, .options = last->options,
                   .deadline = progress_clock() + pipeline->settings->max_verify_time,
                   .progress = pipeline->progress};
    json_auto_t *verification = verify_result(&check, problem);

    baseline_free(&baseline);
    return verification && add_report(&planner->chain, verification, reports, problem) &&
           admit(pipeline, verification, problem);
}

static bool run_chains(Planner *planner, json_t *reports, Problem *problem)
{
    bool refused = false;

    find_groups(planner);
    for (size_t group = 0; group < planner->request->program->models->count; group++) {
        Problem own;
        plan_chain(planner, group);
        if (!planner->chain.n_links ||
            (planner->unverified ? skip_chain : run_chain)(planner, reports, &own))
            continue;
        if (!refused || !pipeline_refused(&own))
            *problem = own;
        if (!pipeline_refused(&own))
            return false;
        refused = true;
    }
    return !refused;
}

bool chains_verify(const ChainsRequest *request, json_t *reports, Problem *problem)
{
    size_t n_models = request->program->models->count;
    Planner planner = {request, calloc(n_models, sizeof(size_t)), calloc(n_models, sizeof(size_t)),
                       calloc(n_models, sizeof(ChainMember)),
                       .links = calloc(request->program->n_links + 1, sizeof(ChainLink))};
    bool ok = ((planner.groups && planner.places && planner.members && planner.links) ||
               FAIL_MEMORY(problem)) &&
              (files_make_scratch(PATH("%s/", request->output), &planner.scratch) ||
               FAIL_ERRNO(problem, "cannot write '%s'", request->output));

    if (ok) {
        ok = run_chains(&planner, reports, problem);
        files_remove_tree(planner.scratch.text);
    }
    free(planner.groups);
    free(planner.places);
    free(planner.members);
    free(planner.links);
    return ok;
}
