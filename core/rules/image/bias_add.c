/* (x + bias) + skip  =>  BiasAdd(x, bias, skip) */
#include "rules/bias.h"
#include "rules/rules.h"

enum { SUM = 1, SKIP };

static bool rewrite(Match *m)
{
    Value *skip = m->slot[SKIP];
    Biased sum;
    if (!split_bias(m, m->slot[SUM], &sum) || rank_of(sum.x) != 3 || !same_shape(sum.x, skip) ||
        !width_listed(provider_for(m->target, OP_BiasAdd)->bias_add_widths, static_dim(skip, -1)))
        return false;
    claim(m, sum.add);
    return replace(m, result_of(m),
                   emit_fused(m, OP_BiasAdd, IN(sum.x, sum.bias, skip), NO_ATTRS, 1)->outputs[0]);
}

static const Pat pattern = OP(Add, VAR(SUM), VAR(SKIP));

const Rule rule_bias_add = {
    .name = "bias-add",
    .summary = "Fuses a bias and a residual Add into BiasAdd",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_Add},
    .pattern = &pattern,
    .needs = OP_BiasAdd,
    .rewrite = rewrite,
};
