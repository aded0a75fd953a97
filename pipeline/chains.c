#include "pipeline/chains.h"

#include "pipeline/options.h"
#include "pipeline/verify.h"

#include <stdlib.h>
#include <string.h>

#define UNPLACED SIZE_MAX
#define BEING_PLACED (SIZE_MAX - 1)

typedef struct {
    const ChainsRequest *request;
    JobResult *result;
    size_t *groups; /* for each model, another of its chain, or itself */
    size_t *places; /* for each model, its place in its chain */
    ChainMember *members;
    ChainLink *links;
    Chain chain;            /* the one that is being run */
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
    const char *path = program->models->entries[model].path;
    size_t *places = planner->places;

    if (places[model] != UNPLACED)
        return;
    places[model] = BEING_PLACED;
    for (const Link *link = program->links; link < end; link++)
        if (link->input->model == model)
            place(planner, link->output->model);
    places[model] = planner->chain.n_members++;
    planner->members[places[model]] = (ChainMember){path, planner->request->options[model]};
    if (planner->result->models[model].verdict != VERDICT_PASSED)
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
static bool excuse_wrong_link(Verification *verification)
{
    Refusal first = verification_refusal(verification);

    if (!*first.label || verification->verdict == VERDICT_FAILED)
        return false;
    verification_conclude(verification, VERDICT_INCONCLUSIVE,
                          "the originals do not run as linked (%s: %s)", first.label, first.cause);
    return true;
}

static bool admit(const Check *check, const Verification *verification, Problem *problem)
{
    if (verification->verdict == VERDICT_FAILED)
        return FAIL(
            problem, PROBLEM_VERIFICATION_FAILED,
            "each model passes verification, but run one after another they fail: %.600s; %s",
            verification->detail, verification->hint);
    return verification->verdict == VERDICT_PASSED ||
           !option_is(check->options, "verify", "require") ||
           FAIL(
               problem, PROBLEM_NOT_VERIFIED,
               "verify is 'require', but running the models one after another was inconclusive: %s",
               verification->detail);
}

/* Takes over `verification`. */
static bool record(const Planner *planner, Verdict verdict, json_t *verification, Problem *problem)
{
    JobResult *result = planner->result;
    json_t *models = json_array();

    for (size_t i = 0; i < planner->chain.n_members; i++)
        json_array_append_new(models, text_to_json(planner->members[i].path));
    if (verdict > result->chain_verdict)
        result->chain_verdict = verdict;
    return json_array_append_new(result->chains, json_pack("{so so}", "models", models,
                                                           "verification", verification)) == 0 ||
           FAIL_MEMORY(problem);
}

/* What a model that is random or too noisy hands on would fail any chain. */
static bool skip_chain(const Planner *planner, Problem *problem)
{
    Path detail =
        path_format("it was not run, as '%s' has not passed by itself", planner->unverified);

    return record(planner, VERDICT_INCONCLUSIVE,
                  json_pack("{ss so}", "status", verdict_name(VERDICT_INCONCLUSIVE), "detail",
                            text_to_json(detail.text)),
                  problem);
}

static bool run_chain(const Planner *planner, Problem *problem)
{
    const Pipeline *pipeline = planner->request->pipeline;
    const ChainMember *last = &planner->members[planner->chain.n_members - 1];
    Path original = path_format("%s/%s", planner->chain.input, last->path);
    Baseline baseline = {pipeline->settings, original.text, pipeline->samples,
                         .scratch = planner->scratch.text};
    Check check = {&baseline, .chain = &planner->chain, .options = last->options,
                   .deadline = progress_clock() + pipeline->settings->max_verify_time,
                   .progress = pipeline->progress};
    Verification verification;

    bool ok = verify_result(&check, &verification, problem);
    bool is_excused = ok && excuse_wrong_link(&verification);
    ok = ok &&
         record(planner, verification.verdict, verification_to_json(&verification), problem) &&
         (is_excused || admit(&check, &verification, problem));
    verification_free(&verification);
    baseline_free(&baseline);
    return ok;
}

static bool run_chains(Planner *planner, Problem *problem)
{
    bool refused = false;

    find_groups(planner);
    for (size_t group = 0; group < planner->request->program->models->count; group++) {
        Problem own;
        plan_chain(planner, group);
        if (!planner->chain.n_links ||
            (planner->unverified ? skip_chain : run_chain)(planner, &own))
            continue;
        if (!refused || !pipeline_refused(&own))
            *problem = own;
        if (!pipeline_refused(&own))
            return false;
        refused = true;
    }
    return !refused;
}

bool chains_verify(const ChainsRequest *request, JobResult *result, Problem *problem)
{
    size_t n_models = request->program->models->count;
    Planner planner = {request,
                       result,
                       calloc(n_models, sizeof(size_t)),
                       calloc(n_models, sizeof(size_t)),
                       calloc(n_models, sizeof(ChainMember)),
                       .links = calloc(request->program->n_links + 1, sizeof(ChainLink))};
    bool ok = ((planner.groups && planner.places && planner.members && planner.links) ||
               FAIL_MEMORY(problem)) &&
              (files_make_scratch(PATH("%s/", request->output), &planner.scratch) ||
               FAIL_ERRNO(problem, "cannot write '%s'", request->output));

    if (ok) {
        ok = run_chains(&planner, problem);
        files_remove_tree(planner.scratch.text);
    }
    free(planner.groups);
    free(planner.places);
    free(planner.members);
    free(planner.links);
    return ok;
}
