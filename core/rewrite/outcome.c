#include "rewrite/outcome.h"

#include "rewrite/staging.h"

static const struct {
    const char *code, *hint;
} reasons[WHY_COUNT] = {
    [WHY_STRUCTURE] = {"structure",
                       "the graph computes something that the fused operator does not"},
    [WHY_CONSTANT] = {"constant", "store it as an initializer that is not also a graph input"},
    [WHY_ATTRIBUTE] = {"attribute", "the fused operator has no such variant"},
    [WHY_DTYPE] = {"dtype", "export the model in float32 or float16"},
    [WHY_SHAPE] = {"shape", "the fused operator takes no such shape"},
    [WHY_SHAPE_UNKNOWN] = {"shape_unknown",
                           "give equal input dimensions one name, or pin them with dim=NAME=SIZE"},
    [WHY_SHARED_VALUE] = {"shared_value", "export the model without that extra use or output"},
    [WHY_INEXACT] = {"inexact", "fusing would change the result for some inputs"},
    [WHY_OPSET] = {"opset", "raise the model's opset with opset="},
    [WHY_TARGET] = {"target", "choose that target if the model is to run there"},
    [WHY_RUNTIME] = {"runtime", "name a newer release in runtime= if the model is to run there"},
    [WHY_NOT_PROFITABLE] = {"not_profitable", "name the rule in force= to fuse it all the same"},
    [WHY_SEARCH_LIMIT] = {"search_limit", "the pattern has more nodes than the rule follows"},
    [WHY_RANGE] = {"range", "it stays in float32, as the narrower type cannot hold its values"},
};

const char *why_code(Why why)
{
    return reasons[why].code;
}

ListedMatrix *list_matrix(Match *m)
{
    ListedMatrix *matrix = NEW(m->job, ListedMatrix);
    PUSH(m->job, &m->staging->outcome->matrices, matrix);
    return matrix;
}

Tally *outcome_tally(Job *job, Outcome *outcome, const Rule *rule, Op op)
{
    for (size_t i = 0; i < outcome->tallies.count; i++) {
        if (outcome->tallies.at[i].rule == rule && outcome->tallies.at[i].op == op)
            return &outcome->tallies.at[i];
    }
    PUSH(job, &outcome->tallies, (Tally){.rule = rule, .op = op});
    return &outcome->tallies.at[outcome->tallies.count - 1];
}

void outcome_assume(Job *job, Outcome *outcome, const Rule *rule, const char *detail)
{
    for (size_t i = 0; i < outcome->assumptions.count; i++) {
        Assumption *known = &outcome->assumptions.at[i];
        if (known->rule == rule && strcmp(known->detail, detail) == 0) {
            known->count++;
            return;
        }
    }
    PUSH(job, &outcome->assumptions, (Assumption){rule, detail, 1});
}

typedef struct {
    Outcome *outcome;
    Job *job;
    uint64_t since_sweep;
    size_t elsewhere[OP_COUNT];
} Gatherer;

static DeclineGroup *group_of(Gatherer *gatherer, const Decline *decline)
{
    Outcome *outcome = gatherer->outcome;
    for (size_t i = 0; i < outcome->declined.count; i++) {
        const Decline *first = outcome->declined.at[i].first;
        if ((first->elsewhere && decline->elsewhere) ||
            (first->rule == decline->rule && first->why == decline->why &&
             first->format == decline->format))
            return &outcome->declined.at[i];
    }
    Decline *copy = CLONE(gatherer->job, decline); /* a later sweep writes over the node's own */
    if (!copy->hint)
        copy->hint = reasons[copy->why].hint;
    PUSH(gatherer->job, &outcome->declined, (DeclineGroup){.first = copy});
    return &outcome->declined.at[outcome->declined.count - 1];
}

static void gather(Gatherer *gatherer, const Graph *graph)
{
    FOR_NODES (node, graph) {
        for (Decline *decline = node->declines; decline; decline = decline->next) {
            if (decline->sweep < gatherer->since_sweep)
                continue;
            DeclineGroup *group = group_of(gatherer, decline);
            PUSH(gatherer->job, &group->nodes, node_label(node));
            gatherer->elsewhere[decline->elsewhere]++;
        }
        for (int i = 0; i < node->n_bodies; i++)
            gather(gatherer, node->bodies[i]);
    }
}

static bool has_all(const Provider *provider, const Gatherer *gatherer)
{
    bool has = true;
    for (Op op = OP_None + 1; op < OP_COUNT; op++)
        has &= !gatherer->elsewhere[op] || provider_has(provider, op);
    return has;
}

/* All that another target would add is one entry. */
static void describe_other_target(const Gatherer *gatherer, const Target *target,
                                  DeclineGroup *group)
{
    Job *job = gatherer->job;
    Decline *summary = CLONE(job, group->first);
    const char *other = provider_for(target, summary->elsewhere)->name, *list = NULL;
    for (int i = PROVIDER_COUNT - 1; i >= 0; i--)
        other = has_all(&providers[i], gatherer) ? providers[i].name : other;
    for (int op = OP_None + 1; op < OP_COUNT; op++) {
        if (gatherer->elsewhere[op])
            list = job_format(job, "%s%s%zu %s", list ? list : "", list ? ", " : "",
                              gatherer->elsewhere[op], op_table[op].type);
    }
    summary->detail =
        target->provider->is_standard
            ? job_format(job, "target=%s would add %s, which are not standard", other, list)
            : job_format(job, "target=%s would add %s; the %s provider has no kernels for them",
                         other, list, target->provider->name);
    summary->hint = job_format(job, "use target=%s if the model is to run there", other);
    group->first = summary;
}

void outcome_gather_declines(Outcome *outcome, const Model *model, const Target *target,
                             uint64_t since_sweep)
{
    Gatherer gatherer = {outcome, model->job, since_sweep, {0}};
    size_t n_described = outcome->declined.count;
    gather(&gatherer, model->graph);
    for (size_t i = n_described; i < outcome->declined.count; i++) {
        if (outcome->declined.at[i].first->elsewhere)
            describe_other_target(&gatherer, target, &outcome->declined.at[i]);
    }
}
