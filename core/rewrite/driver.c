#include "rewrite/driver.h"

#include "rewrite/groups.h"

/* Rules move the graph one way, so these only stop a mistake from running for ever. */
#define MAX_SWEEPS 64
#define MAX_ROUNDS 12
#define LOOKAHEAD 4 /* nodes that are fetched from memory ahead of their visit */

typedef struct {
    const Rule *rule;
    bool forced;
} Starter;

typedef VEC(Starter) Starters;

typedef struct {
    Model *model;
    const Plan *plan;
    const RuleSet *rule_set;
    Staging staging;
    Starters starting_at[STAGE_COUNT][OP_COUNT];
    NodeList pending; /* a stack, shared by nested sweeps */
    Memo memo;
} Driver;

static void index_rules(Driver *driver)
{
    const RuleSet *rule_set = driver->rule_set;
    for (int i = 0; i < rule_set->n_rules; i++) {
        const Rule *rule = rule_set->rules[i];
        if (rule->precision && rule->precision != rule_set->target->precision)
            continue;
        if (plan_has(driver->plan, CHOICE_DISABLE, rule->name))
            continue;
        if (rule->suits && !rule->suits(rule_set->target))
            continue;
        /* A fusion still runs, to say what another target would add. */
        if (rule->is_cleanup && rule->needs &&
            !provider_has(rule_set->target->provider, rule->needs))
            continue;
        Starter starter = {rule, plan_has(driver->plan, CHOICE_FORCE, rule->name)};
        for (size_t k = 0; k < COUNT_OF(rule->starts) && rule->starts[k]; k++)
            PUSH(driver->model->job, &driver->starting_at[rule->stage][rule->starts[k]], starter);
        for (int op = 0; !rule->starts[0] && op < OP_COUNT; op++)
            PUSH(driver->model->job, &driver->starting_at[rule->stage][op], starter);
    }
}

static void offer_outer_inputs(Match *m, const Node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        Value *input = input_of(node, i);
        if (input && input->graph != node->graph)
            offer_sizes(m, input);
    }
}

static void offer_graph_inputs(Match *m, const Graph *graph)
{
    for (size_t i = 0; i < graph->inputs.count; i++) {
        FOR_USES (use, graph->inputs.at[i]) {
            if (use->user->graph == graph) {
                offer_sizes(m, use->value);
                break;
            }
        }
    }
}

static bool visit(Driver *driver, Match *m, Node *node, Stage stage)
{
    bool changed = false;
    if (node->stale && !node->n_bodies)
        facts_update(node);
    offer_outer_inputs(m, node);
    m->root = node;
    Node *twin = stage == STAGE_NORMALIZE ? find_twin(m->staging, node) : NULL;
    m->staging->twin = twin && twin->position < node->position ? twin : NULL;
    const Starters *starters = &driver->starting_at[stage][node->op];
    for (size_t i = 0; i < starters->count && !node->removed; i++) {
        m->rule = starters->at[i].rule;
        m->forced = starters->at[i].forced;
        changed |= match_rule(m);
    }
    for (int i = 0; !node->removed && i < node->n_outputs; i++)
        offer_sizes(m, node->outputs[i]);
    return changed;
}

/* Visits the nodes that the graph has now, in order; those that rules add wait for the next sweep.
 */
static bool sweep_graph(Driver *driver, Graph *graph, Stage stage)
{
    Model *model = driver->model;
    Map holders = {0};
    Memo memo = {0};
    Match m = {.model = model,
               .job = model->job,
               .target = driver->rule_set->target,
               .plan = driver->plan,
               .memo = &memo,
               .job_memo = &driver->memo,
               .context = driver->rule_set->context,
               .staging = &driver->staging};
    size_t base = driver->pending.count;
    bool changed = false;
    for (Node *node = graph->exit; node; node = node->previous) {
        node_prefetch(node);
        PUSH(model->job, &driver->pending, node);
    }
    driver->staging.holders = &holders;
    offer_graph_inputs(&m, graph);
    while (driver->pending.count > base) {
        Node *node = POP(&driver->pending);
        job_tick(model->job);
        if (driver->pending.count >= LOOKAHEAD)
            node_prefetch(driver->pending.at[driver->pending.count - LOOKAHEAD]);
        if (!node->removed)
            changed |= visit(driver, &m, node, stage);
        for (int i = 0; !node->removed && i < node->n_bodies; i++) {
            symbols_enter(model->symbols, node->bodies[i]);
            changed |= sweep_graph(driver, node->bodies[i], stage);
            symbols_leave(model->symbols);
            driver->staging.holders = &holders;
        }
    }
    driver->staging.holders = NULL;
    return changed;
}

static bool has_work(const Driver *driver, Stage stage)
{
    for (int op = 0; op < OP_COUNT; op++) {
        if (driver->starting_at[stage][op].count &&
            (driver->model->n_nodes_of[op] || op == OP_Return))
            return true;
    }
    return false;
}

static bool sweep(Driver *driver, Stage stage)
{
    Model *model = driver->model;
    driver->staging.sweep++;
    if (!has_work(driver, stage) || !sweep_graph(driver, model->graph, stage))
        return false;
#ifdef ONNXFUSE_CHECKED
    graph_check(model->graph, "a sweep");
#endif
    facts_refresh(model);
    return true;
}

static bool normalize(Driver *driver)
{
    int sweeps = 0;
    while (sweeps < MAX_SWEEPS && sweep(driver, STAGE_NORMALIZE))
        sweeps++;
    return sweeps > 0;
}

static bool run_round(Driver *driver)
{
    bool changed = normalize(driver);
    for (Stage stage = STAGE_NORMALIZE + 1; stage < STAGE_BRANCHES; stage++) {
        if (stage >= STAGE_ROWS && changed)
            break;
        job_progress(driver->model->job, "optimize", 0.02 + 0.08 * (int)stage / (int)STAGE_COUNT);
        if (sweep(driver, stage)) {
            normalize(driver);
            changed = true;
        }
    }
    return changed;
}

static Multiplications count_multiplications(const Model *model)
{
    UsualSizes sizes = REPORTED_SIZES;
    return graph_multiplications(model->graph, &sizes);
}

static void count_work_after(const Model *model, const Target *target, WorkDone *work)
{
    Multiplications after = count_multiplications(model);
    work->in_float = target->precision == PRECISION_FP16 ? after.in_wide_float : after.in_float;
    work->after = after.all;
}

static void run_branches(Driver *driver)
{
    uint64_t own_sweep = driver->staging.sweep + 1;
    bool changed = sweep(driver, STAGE_BRANCHES);
    if (has_work(driver, STAGE_BRANCHES))
        outcome_gather_declines(driver->staging.outcome, driver->model, driver->rule_set->target,
                                own_sweep);
    if (changed)
        normalize(driver);
}

/* What one sweep leaves under an If may have something in common still. */
static void run_bodies(Driver *driver)
{
    for (int sweeps = 0; sweeps < MAX_ROUNDS && sweep(driver, STAGE_BODIES); sweeps++)
        normalize(driver);
    if (has_work(driver, STAGE_BODIES))
        outcome_gather_declines(driver->staging.outcome, driver->model, driver->rule_set->target,
                                driver->staging.sweep);
}

/* The last round starts from fresh facts and changes nothing. It is what a second run would do,
 * which is why optimizing a result again changes nothing. */
Outcome rewrite_model(Model *model, const RuleSet *rule_set)
{
    static const Plan no_choices;
    Outcome outcome = {0};
    Driver *driver = NEW(model->job, Driver);
    driver->model = model;
    driver->rule_set = rule_set;
    driver->plan = rule_set->plan ? rule_set->plan : &no_choices;
    driver->staging.outcome = &outcome;
    index_rules(driver);
    graph_prune(model->graph);

    bool changed = true;
    for (int round = 0; changed && round < MAX_ROUNDS; round++) {
        driver->staging.round = driver->staging.sweep + 1;
        facts_rebuild(model);
        if (!round)
            outcome.work.before = count_multiplications(model).all;
        changed = run_round(driver);
    }
    if (changed)
        model_warn(model, "rewriting stopped after %d rounds; a second run may find more",
                   MAX_ROUNDS);
    outcome_gather_declines(&outcome, model, rule_set->target, driver->staging.round);
    count_work_after(model, rule_set->target, &outcome.work);
    run_branches(driver);
    run_bodies(driver);
    groups_list(&driver->staging, model, rule_set->target, driver->staging.round);
    driver->staging.outcome = NULL;
    return outcome;
}
