/* GroupNorm(NhwcConv(..., bias) + skip)  =>  SkipGroupNorm(NhwcConv(...), skip, bias)
 * The skip is a residual or a time embedding. A sum that goes on becomes the second output. */
#include "rules/image/channels.h"
#include "rules/rules.h"

enum { SUM = 1, X, SKIP };

static bool is_skip_for(const Match *m, const Value *skip, const Value *x)
{
    Shape per_image = SHAPE(dim_of(x, 0), size_of(m, 1), size_of(m, 1), dim_of(x, 3));
    return same_shape(skip, x) || shape_equal(&skip->shape, &per_image);
}

/* The Conv adds its bias in a pass of its own, which the norm can spare it. */
static Value *absorb_conv_bias(Match *m, Value **operand)
{
    Node *conv = made_by(*operand, OP_NhwcConv);
    if (!conv || conv->graph != m->root->graph || !input_of(conv, CONV_BIAS) ||
        (*operand)->n_uses > 1)
        return NULL;
    claim(m, conv);
    *operand = emit_like(m, OP_NhwcConv, conv, IN(input_of(conv, 0), input_of(conv, 1)), NO_ATTRS);
    return input_of(conv, CONV_BIAS);
}

static bool rewrite(Match *m)
{
    Value *sum = m->slot[SUM], *x = m->slot[X], *skip = m->slot[SKIP];
    const Node *norm = m->root;
    if (rank_of(x) != IMAGE_RANK || !attr_int(norm, "channels_last", 1))
        return false;
    if (!is_skip_for(m, skip, x))
        return need_same_shape(m, x, skip);
    Value *bias = absorb_conv_bias(m, &x);
    if (!bias)
        bias = absorb_conv_bias(m, &skip);
    bool sum_goes_on = sum->n_uses > 1;
    Node *fused = emit_fused(
        m, OP_SkipGroupNorm,
        IN(x, input_of(norm, GROUP_NORM_GAMMA), input_of(norm, GROUP_NORM_BETA), skip, bias),
        ATTRS(INT_ATTR("groups", attr_int(norm, "groups", 0)),
              INT_ATTR("activation", attr_int(norm, "activation", 0)),
              FLOAT_ATTR("epsilon", attr_float(norm, "epsilon", 1e-5F))),
        sum_goes_on ? 3 : 1);
    if (sum_goes_on)
        replace(m, sum, fused->outputs[SKIP_GROUP_SUM]);
    return replace(m, result_of(m), fused->outputs[0]);
}

static const Pat pattern = OP(GroupNorm, AS(SUM, Add, VAR(X), VAR(SKIP)));

const Rule rule_skip_group_norm = {
    .name = "skip-group-norm",
    .summary = "Fuses a residual or time embedding into the following GroupNorm",
    .stage = STAGE_RESIDUAL,
    .starts = {OP_GroupNorm},
    .pattern = &pattern,
    .needs = OP_SkipGroupNorm,
    .rewrite = rewrite,
};
