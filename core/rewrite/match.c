/* The pattern matcher. What is still to match is a list on the C stack, so returning undoes a
 * choice and any earlier one can be tried again. */
#include "rewrite/staging.h"

#define MAX_STEPS 4096
#define MAX_PATTERN_INPUTS 4

typedef struct Goal {
    const Pat *pat;
    Value *value;
    const struct Goal *rest;
} Goal;

static bool solve(Match *m, const Goal *goal);

/* A near miss is worth reporting only once the pattern's landmark has been seen. */
static bool mismatch(Match *m, const Goal *goal)
{
    const Value *value = goal->value;
    if (!m->rule->landmark || !m->site || !value)
        return false;
    m->staging->progress = (int)m->staging->claimed.count;
    const char *found = value->producer ? node_type(value->producer)
                        : value->tensor ? "constant"
                                        : "input";
    if (goal->pat->kind == PAT_OP)
        return decline(m, WHY_STRUCTURE, "expected %s, but found the %.60s '%.200s'",
                       op_table[goal->pat->op].type, found, value_label(value));
    return decline(m, WHY_STRUCTURE,
                   "the %.60s '%.200s' is not the operand that the formula has there", found,
                   value_label(value));
}

static bool bind_and_solve(Match *m, const Goal *goal, const Goal *rest)
{
    int slot = goal->pat->slot;
    Value *before = m->slot[slot];
    if (slot && before && before != goal->value)
        return mismatch(m, goal);
    m->slot[slot] = goal->value;
    if (solve(m, rest))
        return true;
    m->slot[slot] = before;
    return false;
}

static bool solve_inputs(Match *m, const Goal *goal, const Node *node, int count, bool swapped)
{
    Goal inputs[MAX_PATTERN_INPUTS];
    for (int i = 0; i < count; i++)
        inputs[i] = (Goal){&goal->pat->args[i], input_of(node, swapped ? 1 - i : i),
                           i + 1 < count ? &inputs[i + 1] : goal->rest};
    return bind_and_solve(m, goal, count ? inputs : goal->rest);
}

static bool solve_op(Match *m, const Goal *goal)
{
    Node *node = made_by(goal->value, goal->pat->op), *site = m->site;
    int count = 0;
    while (goal->pat->args[count].kind != PAT_END)
        count++;
    if (!node || node->graph != m->root->graph ||
        (op_has(node->op, VARIADIC) && node->n_inputs != count))
        return mismatch(m, goal);
    if (!site && node->op == m->rule->landmark)
        m->site = node;
    claim(m, node);
    if (solve_inputs(m, goal, node, count, false) ||
        (op_has(node->op, COMMUTES) && input_of(node, 0) != input_of(node, 1) &&
         solve_inputs(m, goal, node, count, true)))
        return true;
    m->staging->claimed.count--;
    m->site = site;
    return false;
}

static bool solve(Match *m, const Goal *goal)
{
    Number number;
    if (!goal)
        return attempt_rewrite(m);
    if (++m->staging->steps > MAX_STEPS)
        return decline(m, WHY_SEARCH_LIMIT, "the pattern search gave up after %d steps", MAX_STEPS);
    if (!goal->value)
        return false;
    switch (goal->pat->kind) {
    case PAT_VAR: return bind_and_solve(m, goal, goal->rest);
    case PAT_SCALAR:
        return scalar_of(goal->value, &number) ? bind_and_solve(m, goal, goal->rest)
                                               : mismatch(m, goal);
    case PAT_NUM:
        return is_scalar(goal->value, goal->pat->number) ? solve(m, goal->rest) : mismatch(m, goal);
    case PAT_OP: return solve_op(m, goal);
    default:
        for (const Pat *choice = goal->pat->args; choice->kind != PAT_END; choice++) {
            if (solve(m, &(Goal){choice, goal->value, goal->rest}))
                return true;
        }
        return false;
    }
}

bool match_rule(Match *m)
{
    m->site = m->rule->landmark ? NULL : m->root;
    m->staging->claimed.count = 0;
    m->staging->steps = 0;
    if (!m->rule->pattern)
        return attempt_rewrite(m);
    memset(m->slot, 0, sizeof m->slot);
    return solve(m, &(Goal){m->rule->pattern, output_of(m->root, 0), NULL});
}
