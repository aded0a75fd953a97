/* Reshape(x, a target computed from shapes)  =>  Reshape(x, a constant with 0 and -1) */
#include "rules/rules.h"

static int inferred_axis(const Value *target)
{
    for (int i = 0; i < target->n_contents; i++) {
        if (sym_is(content_of(target, i), -1))
            return i;
    }
    return -1;
}

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, 0), *computed = input_of(m->root, 1), *result = result_of(m);
    if (computed->tensor || !need_rank(m, result))
        return false;
    Value *target = constant_target(m, x, &result->shape, inferred_axis(computed));
    if (!target && !m->root->proto) /* a rule made it, so it is nothing for the user to fix */
        return false;
    if (!target)
        return decline(m, WHY_SHAPE_UNKNOWN,
                       "no constant turns %s into %s, so the shape is computed at run time",
                       shape_format(m->job, &x->shape), shape_format(m->job, &result->shape));
    return replace(m, result, emit_fused(m, OP_Reshape, IN(x, target), NO_ATTRS, 1)->outputs[0]);
}

const Rule rule_reshape = {
    .name = "reshape",
    .summary = "Replaces a Reshape's computed shape input by a constant",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_Reshape},
    .rewrite = rewrite,
};
