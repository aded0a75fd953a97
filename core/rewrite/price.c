/* What a staged rewrite would remove and what it would add, by the cost model. */
#include <math.h>

#include "rewrite/groups.h"

typedef struct {
    Match *m;
    Map dead; /* the nodes that the commit would prune */
    NodeList found;
} Pruning;

static bool is_redirected(const Staging *staging, const Use *use)
{
    for (size_t i = 0; i < staging->replacements.count; i++) {
        const Replacement *change = &staging->replacements.at[i];
        if (change->use ? change->use == use : change->value == use->value)
            return true;
    }
    return false;
}

static bool stays_in_use(const Pruning *pruning, const Value *value)
{
    const Staging *staging = pruning->m->staging;
    for (size_t i = 0; i < staging->replacements.count; i++) {
        if (staging->replacements.at[i].replacement == value)
            return true;
    }
    FOR_USES (use, value) {
        job_tick(pruning->m->job);
        if (!map_pointer_get(&pruning->dead, use->user) && !is_redirected(staging, use))
            return true;
    }
    return false;
}

static void consider(Pruning *pruning, Node *node)
{
    if (!node || map_pointer_get(&pruning->dead, node))
        return;
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] && stays_in_use(pruning, node->outputs[i]))
            return;
    }
    *map_pointer_slot(pruning->m->job, &pruning->dead, node) = node;
    PUSH(pruning->m->job, &pruning->found, node);
}

static Pruning foresee_pruning(Match *m)
{
    const Staging *staging = m->staging;
    Pruning pruning = {.m = m};
    for (size_t i = 0; i < staging->replacements.count; i++)
        consider(&pruning, staging->replacements.at[i].value->producer);
    for (size_t i = 0; i < staging->emitted.count; i++) {
        if (staging->emitted.at[i]->graph == m->root->graph)
            consider(&pruning, staging->emitted.at[i]);
    }
    for (size_t i = 0; i < pruning.found.count; i++) {
        const Node *node = pruning.found.at[i];
        for (int k = 0; k < node->n_inputs; k++)
            consider(&pruning, input_of(node, k) ? input_of(node, k)->producer : NULL);
    }
    return pruning;
}

static const Node *past_reshapes(const Value *value)
{
    const Node *user = sole_user(value);
    while (user && op_has(user->op, RESHAPES))
        user = sole_user(user->outputs[0]);
    return user;
}

static const Node *before_reshapes(const Value *value)
{
    const Node *producer = value->producer;
    while (producer && op_has(producer->op, RESHAPES))
        producer = input_of(producer, 0)->producer;
    return producer;
}

/* Whether it is a Transpose at the end of the rewrite, which will merge with one that follows. */
static bool will_merge(const Staging *staging, const Node *node)
{
    for (size_t i = 0; node->op == OP_Transpose && i < staging->replacements.count; i++) {
        const Replacement *change = &staging->replacements.at[i];
        const Node *next = past_reshapes(change->value);
        if (before_reshapes(change->replacement) == node && next && next->op == OP_Transpose)
            return true;
    }
    return false;
}

/* Whether it is a Transpose that undoes the one before it, so that neither will stay. */
static bool will_cancel(const Match *m, const Node *node)
{
    const Node *first = node->op == OP_Transpose ? before_reshapes(input_of(node, 0)) : NULL;
    View view;
    if (!first || first->op != OP_Transpose || past_reshapes(first->outputs[0]) != node ||
        !view_start(m->model->symbols, input_of(first, 0), &view))
        return false;
    for (const Node *step = first; step != node; step = sole_user(step->outputs[0])) {
        if (!view_apply(&view, step))
            return false;
    }
    return view_apply(&view, node) && !view_plan(&view).transposes;
}

static bool is_shared(const Staging *staging, size_t emitted)
{
    for (size_t i = 0; i < staging->shared.count; i++) {
        if (emitted >= staging->shared.at[i].first && emitted < staging->shared.at[i].end)
            return true;
    }
    return false;
}

static Cost with_emitted(const Match *m, Cost cost, const Node *node)
{
    if (will_cancel(m, node))
        return cost_plus(cost, -1, node_cost(node));
    return will_merge(m->staging, node) ? cost : cost_plus(cost, 1, node_cost(node));
}

Price price_staged(Match *m)
{
    const Staging *staging = m->staging;
    Pruning pruning = foresee_pruning(m);
    Price price = {0};
    for (size_t i = 0; i < staging->emitted.count; i++) {
        const Node *node = staging->emitted.at[i];
        void **dead = map_pointer_slot(m->job, &pruning.dead, node);
        /* A node in a new body counts with its owner. */
        if (!*dead && node->graph == m->root->graph && !is_shared(staging, i))
            price.emitted = with_emitted(m, price.emitted, node);
        *dead = NULL; /* it was never part of the site */
    }
    for (size_t i = 0; i < pruning.found.count; i++) {
        if (map_pointer_get(&pruning.dead, pruning.found.at[i]))
            price.removed = cost_plus(price.removed, 1, node_cost(pruning.found.at[i]));
    }
    return price;
}

Price price_of_tradeoff(const Tradeoff *tradeoff)
{
    Cost burdened = cost_plus(tradeoff->whole, 1, tradeoff->overhead);
    return (Price){tradeoff->whole, cost_plus(burdened, -1, tradeoff->saving)};
}

Cost price_beside(const Price *price, const Price *rival)
{
    Cost cost = price->emitted;
    FOR_CELLS (class, size)
        cost.nanoseconds[class][size] += fmax(
            rival->removed.nanoseconds[class][size] - price->removed.nanoseconds[class][size], 0);
    return cost;
}

size_t shared_work_begin(const Match *m)
{
    return m->staging->emitted.count;
}

void shared_work_end(Match *m, size_t begun)
{
    PUSH(m->job, &m->staging->shared, (EmittedSpan){begun, m->staging->emitted.count});
}
