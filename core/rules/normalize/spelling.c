/* CastLike(x, y)  =>  Cast(x)
 * Sum(a, b)       =>  Add(a, b)
 * so that the other rules need to know only one spelling. */
#include "rules/norm/residual.h"
#include "rules/rules.h"

/* residual-sum goes the other way. */
static bool is_kept_residual(const Match *m)
{
    FOR_USES (use, result_of(m)) {
        if (use->user->op == OP_LayerNormalization && residual_before(use->user) == m->root)
            return splits_residuals(m);
    }
    return false;
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    Value *result = result_of(m);
    if (node->op == OP_CastLike)
        return dtype_is_numeric(result->type) &&
               replace(m, result, emit_cast(m, input_of(node, 0), result->type));
    return node->n_inputs == 2 && !is_kept_residual(m) &&
           replace(m, result, emit(m, OP_Add, IN(input_of(node, 0), input_of(node, 1)), NO_ATTRS));
}

const Rule rule_spelling = {
    .name = "spelling",
    .summary = "Replaces CastLike by Cast, and a two-input Sum by Add",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_CastLike, OP_Sum},
    .is_cleanup = true,
    .rewrite = rewrite,
};
