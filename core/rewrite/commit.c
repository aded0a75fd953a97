/* The one door through which a rewrite changes the graph. */
#include "rewrite/groups.h"
#include "target/needs.h"

static bool decline_shared(Match *m, const Value *value, const Use *use)
{
    const Node *user = use->user;
    if (user->op == OP_Shape && !user->proto)
        return decline(m, WHY_SHAPE_UNKNOWN, "a size of '%.200s' %s is needed, which only it has",
                       value_label(value), shape_format(m->job, &value->shape));
    if (user->op == OP_Return)
        decline(m, WHY_SHARED_VALUE, "the result of its %s, '%.200s', is a graph output",
                node_type(value->producer), value_label(value));
    else
        decline(m, WHY_SHARED_VALUE,
                "the result of its %s, '%.200s', is also read by the %.60s '%.200s'%s",
                node_type(value->producer), value_label(value), node_type(user), node_label(user),
                user->graph == value->graph ? "" : " in a subgraph");
    return m->shared_hint ? advise(m, m->shared_hint) : false;
}

static bool claims_hold(Match *m, uint64_t mark)
{
    const Staging *staging = m->staging;
    for (size_t i = 0; i < staging->replacements.count; i++) {
        if (!staging->replacements.at[i].use)
            staging->replacements.at[i].value->claim = mark;
    }
    for (size_t i = 0; i < staging->claimed.count; i++)
        staging->claimed.at[i]->claim = mark;
    for (size_t i = 0; i < staging->claimed.count; i++) {
        const Node *node = staging->claimed.at[i];
        for (int k = 0; k < node->n_outputs; k++) {
            const Value *value = node->outputs[k];
            if (!value || value->claim == mark)
                continue;
            FOR_USES (use, value) {
                if (use->user->claim != mark)
                    return decline_shared(m, value, use);
            }
        }
    }
    return true;
}

/* The facts may no longer prove what a node was proved to suit. Its copy then suits as much. */
static bool suits_release(Match *m, const Node *node)
{
    Need need = node_need(node);
    return need.since <= m->target->runtime ||
           (node->copy_of && need.since <= node_need(node->copy_of).since) ||
           decline(m, WHY_RUNTIME, "%s with %s needs ONNX Runtime %s", node_type(node), need.what,
                   release_name(need.since).text);
}

static bool runtime_is_right(Match *m, const Node *node)
{
    int until = op_table[node->op].kernel_until;
    if (until && m->model->opset >= until) {
        decline(m, WHY_OPSET, "ONNX Runtime has no kernel for %s from opset %d on", node_type(node),
                until);
        return advise(m, "export the model at an older opset");
    }
    return suits_release(m, node);
}

static bool target_runs(Match *m, const Node *node)
{
    DType type = node->outputs[0]->type;
    switch (target_can_run(m->target, node->op, type)) {
    case TARGET_RUNS: return runtime_is_right(m, node);
    case TARGET_LACKS_OPSET: need_opset(m, op_table[node->op].since, node_type(node)); return false;
    case TARGET_LACKS_TYPE:
        return decline(m, WHY_DTYPE, "%s has no kernel for %s on this target", node_type(node),
                       dtype_name(type));
    case TARGET_LACKS_KERNEL: break;
    }
    decline(m, WHY_TARGET, "%s has no kernel on this target", node_type(node));
    if (m->staging->last_decline)
        m->staging->last_decline->elsewhere = node->op;
    return false;
}

/* A copy of one of the model's own nodes runs wherever the model does, unless the copy is the
 * point of the rule. */
static bool target_accepts(Match *m)
{
    const Staging *staging = m->staging;
    if (staging->fused && !target_runs(m, staging->fused))
        return false;
    for (size_t i = 0; i < staging->emitted.count; i++) {
        const Node *node = staging->emitted.at[i];
        if (!(node->proto ? suits_release(m, node) : target_runs(m, node)))
            return false;
        if (target_caveat(m->target, node))
            assume(m, target_caveat(m->target, node));
    }
    return true;
}

static void push_early_users(Match *m, const Value *value, const Node *limit, uint64_t mark,
                             uint64_t visit)
{
    FOR_USES (use, value) {
        Node *user = node_within(use->user, limit->graph);
        if (user->position <= limit->position && user->claim != mark && user->visit != visit) {
            user->visit = visit;
            PUSH(m->job, &m->staging->scratch, user);
        }
    }
}

/* Gathers in `scratch` what depends on the old value but stands before the new one. False if the
 * new one is among them. */
static bool find_early_users(Match *m, const Replacement *change, uint64_t mark)
{
    NodeList *early = &m->staging->scratch;
    const Node *producer = change->replacement->producer;
    early->count = 0;
    if (change->use || !producer || producer->graph != change->value->graph ||
        producer->position < change->value->producer->position)
        return true;
    uint64_t visit = model_new_visit(m->model);
    push_early_users(m, change->value, producer, mark, visit);
    for (size_t i = 0; i < early->count; i++) {
        job_tick(m->job);
        for (int k = 0; k < early->at[i]->n_outputs; k++) {
            if (early->at[i]->outputs[k])
                push_early_users(m, early->at[i]->outputs[k], producer, mark, visit);
        }
    }
    return producer->visit != visit;
}

static bool stays_acyclic(Match *m, uint64_t mark)
{
    for (size_t i = 0; i < m->staging->replacements.count; i++) {
        const Replacement *change = &m->staging->replacements.at[i];
        if (!find_early_users(m, change, mark))
            return decline(m, WHY_SHARED_VALUE,
                           "the fused node would both give '%.200s' and depend on it",
                           value_label(change->value));
    }
    return true;
}

static void apply(Match *m, const Replacement *change, uint64_t mark)
{
    NodeList *early = &m->staging->scratch;
    if (change->use) {
        use_set(change->use, change->replacement);
        return;
    }
    find_early_users(m, change, mark);
    if (early->count) {
        Node *successor = change->replacement->producer->next;
        nodes_sort(early);
        for (size_t i = 0; i < early->count; i++)
            node_place(early->at[i], successor);
    }
    value_replace(change->value, change->replacement);
}

static void record(Match *m, uint64_t nodes_removed)
{
    Staging *staging = m->staging;
    Node *fused = staging->fused;
    Tally *tally = outcome_tally(m->job, staging->outcome, m->rule, fused ? fused->op : OP_None);
    tally->count++;
    if (staging->taken)
        staging->taken->n_taken++;
    tally->nodes_removed += nodes_removed;
    for (size_t i = 0; i < staging->assumptions.count; i++)
        outcome_assume(m->job, staging->outcome, m->rule, staging->assumptions.at[i]);
    if (m->rule->is_cleanup)
        return;
    const Node *site = m->site ? m->site : m->root;
    staging->site.node = node_label(site);
    PUSH(m->job, &tally->sites, staging->site);
    if (fused && !fused->name && site->name && *site->name)
        fused->name = site->op == fused->op
                          ? site->name
                          : job_format(m->job, "%s/%s", site->name, node_type(fused));
}

static void prune_emitted(Match *m, size_t first)
{
    NodeList *emitted = &m->staging->emitted;
    for (size_t i = emitted->count; i-- > first;)
        node_prune(emitted->at[i]);
}

static void commit(Match *m, uint64_t mark)
{
    Staging *staging = m->staging;
    uint64_t n_nodes = m->model->n_nodes;
    if (staging->hoisted)
        graph_hoist(staging->hoisted);
    for (size_t i = 0; i < staging->replacements.count; i++)
        apply(m, &staging->replacements.at[i], mark);
    for (size_t i = 0; i < staging->replacements.count; i++)
        node_prune(staging->replacements.at[i].value->producer);
    record(m, n_nodes - m->model->n_nodes);
    prune_emitted(m, 0);
    for (size_t i = 0; i < staging->emitted.count; i++) {
        const Node *node = staging->emitted.at[i];
        if (!node->removed && node->graph == m->root->graph) /* and not in a new branch */
            offer_sizes(m, node->outputs[0]);
    }
#ifdef ONNXFUSE_CHECKED
    /* On a large graph that would take quadratic time; the driver checks it after each sweep. */
    if (m->model->n_nodes < 2000)
        graph_check(m->root->graph, m->rule->name);
#endif
}

static bool can_commit(Match *m, uint64_t mark)
{
    if (m->staging->spoiled || !m->staging->replacements.count)
        return false;
    m->staging->progress = PROGRESS_STAGED;
    return claims_hold(m, mark) && stays_acyclic(m, mark) && target_accepts(m);
}

bool staging_would_hold(Match *m)
{
    size_t n_assumptions = m->staging->assumptions.count;
    bool holds = can_commit(m, model_new_visit(m->model));
    m->staging->assumptions.count = n_assumptions; /* the commit adds the target's again */
    return holds;
}

StagingMark staging_mark(const Match *m)
{
    const Staging *staging = m->staging;
    return (StagingMark){.n_claimed = staging->claimed.count,
                         .n_emitted = staging->emitted.count,
                         .n_replacements = staging->replacements.count,
                         .n_assumptions = staging->assumptions.count,
                         .n_moves = staging->moves.count,
                         .n_shared = staging->shared.count,
                         .n_notes = staging->site.n_notes,
                         .progress = staging->progress,
                         .hoisted = staging->hoisted,
                         .cursor = staging->cursor,
                         .fused = staging->fused,
                         .site = m->site,
                         .spoiled = staging->spoiled};
}

/* What was emitted before the mark may have no reader yet, and must outlast the pruning. */
static void prune_emitted_since(Match *m, size_t first)
{
    const NodeList *emitted = &m->staging->emitted;
    if (!first || first == emitted->count) {
        prune_emitted(m, first);
        return;
    }
    Node *keeper = node_new(m->root->graph, OP_None, (int)first, 0);
    for (size_t i = 0; i < first; i++)
        use_set(&keeper->inputs[i], emitted->at[i]->outputs[0]);
    prune_emitted(m, first);
    for (size_t i = 0; i < first; i++)
        use_set(&keeper->inputs[i], NULL);
}

void staging_roll_back(Match *m, const StagingMark *mark)
{
    Staging *staging = m->staging;
    while (staging->moves.count > mark->n_moves) {
        MovedTwin move = POP(&staging->moves);
        node_place(move.node, move.old_successor);
    }
    prune_emitted_since(m, mark->n_emitted);
    staging->claimed.count = mark->n_claimed;
    staging->emitted.count = mark->n_emitted;
    staging->replacements.count = mark->n_replacements;
    staging->assumptions.count = mark->n_assumptions;
    staging->shared.count = mark->n_shared;
    staging->site.n_notes = mark->n_notes;
    staging->progress = mark->progress;
    staging->hoisted = mark->hoisted;
    staging->cursor = mark->cursor;
    staging->fused = mark->fused;
    staging->spoiled = mark->spoiled;
    m->site = mark->site;
}

static bool attempt_once(Match *m)
{
    Staging *staging = m->staging;
    staging->emitted.count = staging->replacements.count = staging->assumptions.count = 0;
    staging->moves.count = staging->shared.count = 0;
    staging->taken = NULL;
    staging->hoisted = NULL;
    staging->cursor = m->root;
    staging->fused = NULL;
    staging->site.n_notes = 0;
    staging->spoiled = false;
    staging->progress = PROGRESS_MATCHED;
    m->shared_hint = NULL;
    if (m->rule->rewrite(m)) {
        uint64_t mark = model_new_visit(m->model);
        if (can_commit(m, mark)) {
            commit(m, mark);
            return true;
        }
    }
    prune_emitted(m, 0);
    return false;
}

bool attempt_rewrite(Match *m)
{
    size_t n_claimed = m->staging->claimed.count;
    Node *site = m->site;
    for (m->attempt = 0; m->attempt <= m->rule->fallbacks; m->attempt++) {
        if (attempt_once(m))
            return true;
        m->staging->claimed.count = n_claimed;
        m->site = site;
    }
    return false;
}
