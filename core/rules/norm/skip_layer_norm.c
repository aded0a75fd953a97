/* LayerNorm(x + bias + skip)  =>  SkipLayerNormalization, and likewise for RMSNorm.
 * Where the sum goes on as the next residual, it becomes the fused node's fourth output. */
#include "rewrite/forms.h"
#include "rules/bias.h"
#include "rules/norm/norm.h"
#include "rules/norm/residual.h"
#include "rules/rules.h"

bool splits_residuals(const Match *m)
{
    return !kernel_pays(m->target, KERNEL_SKIP_LAYER_NORM) &&
           !plan_has(m->plan, CHOICE_FORCE, rule_skip_layer_norm.name);
}

Node *residual_before(const Node *norm)
{
    Node *add = input_of(norm, 0)->producer;
    return add && (add->op == OP_Add || add->op == OP_Sum) && add->n_inputs == 2 &&
                   add->graph == norm->graph && rank_of(input_of(add, 0)) >= 2 &&
                   rank_of(input_of(add, 1)) >= 2
               ? add
               : NULL;
}

/* The kernel repeats a skip over the batch, and broadcasts in no other way. */
static bool is_skip_for(const Value *skip, const Value *x)
{
    bool per_batch =
        rank_of(x) == 3 && (rank_of(skip) == 2 || (rank_of(skip) == 3 && static_dim(skip, 0) == 1));
    return same_shape(skip, x) || (per_batch && sym_equal(dim_of(skip, -2), dim_of(x, -2)) &&
                                   sym_equal(dim_of(skip, -1), dim_of(x, -1)));
}

static Value *absorb_bias(Match *m, Value **operand)
{
    Biased sum;
    if ((*operand)->n_uses > 1 || plan_has(m->plan, CHOICE_AVOID, "skip-bias") ||
        !split_bias(m, *operand, &sum))
        return NULL;
    claim(m, sum.add);
    *operand = sum.x;
    return sum.bias;
}

static bool comes_from_norm(const Value *value)
{
    const Node *node = value->producer;
    while (node && (node->op == OP_Cast || op_has(node->op, RESHAPES))) {
        value = input_of(node, 0);
        node = value->producer;
    }
    return node && input_with(node, INPUT_GAIN) && value == node->outputs[0];
}

/* A residual that no norm resets grows from layer to layer. In SmolLM2 its root mean square passes
 * 255, where a float16 sum of squares overflows. */
static bool need_small_sum(Match *m, const Node *add)
{
    Release until = m->target->provider->sums_in_half_until;
    if (!target_runs_in_half(m->target, add->outputs[0]->type) || m->target->runtime >= until ||
        comes_from_norm(input_of(add, 0)) || comes_from_norm(input_of(add, 1)))
        return true;
    return decline(m, WHY_RUNTIME,
                   "its sum may grow large, and before %s ONNX Runtime adds its squares in float16",
                   release_name(until).text);
}

static bool fuse(Match *m, const void *site)
{
    (void)site;
    Node *norm = m->root;
    Value *sum = input_of(norm, 0);
    Node *add = residual_before(norm);
    if (!need_last_axis_norm(m, norm) || !need_small_sum(m, add))
        return false;
    if (rank_of(sum) > 3)
        return decline(m, WHY_SHAPE, "the sum has rank %d, and the fused operator takes 2 or 3",
                       rank_of(sum));
    int larger = !is_skip_for(input_of(add, 1), input_of(add, 0));
    Value *x = input_of(add, larger), *skip = input_of(add, !larger);
    if (!is_skip_for(skip, x))
        return need_same_shape(m, x, skip);

    claim(m, norm);
    claim(m, add);
    Value *bias = absorb_bias(m, &x), *gamma = input_of(norm, LAYER_NORM_GAMMA);
    if (!bias)
        bias = absorb_bias(m, &skip);
    Attrs attrs = ATTRS(FLOAT_ATTR("epsilon", attr_float(norm, "epsilon", 1e-5F)));
    bool sum_goes_on = sum->n_uses > 1;
    unsigned outputs = 1U | (unsigned)sum_goes_on << SKIP_NORM_SUM;
    Node *fused =
        norm->op == OP_LayerNormalization
            ? emit_fused(m, OP_SkipLayerNormalization,
                         IN(x, skip, gamma, input_of(norm, LAYER_NORM_BETA), bias), attrs, outputs)
            : emit_fused(m, OP_SkipSimplifiedLayerNormalization, IN(x, skip, gamma, bias), attrs,
                         outputs);
    if (sum_goes_on)
        replace(m, sum, fused->outputs[SKIP_NORM_SUM]);
    return replace(m, result_of(m), fused->outputs[0]);
}

static const Form forms[] = {{"fused", NULL, fuse, KERNEL_SKIP_LAYER_NORM}};

static bool rewrite(Match *m)
{
    return residual_before(m->root) &&
           take_form(m, (FormChoice){.operands = IN(input_of(m->root, 0))});
}

const Rule rule_skip_layer_norm = {
    .name = "skip-layer-norm",
    .summary = "Fuses a residual Add and bias into the following LayerNorm or RMSNorm",
    .stage = STAGE_RESIDUAL,
    .starts = {OP_LayerNormalization, OP_SimplifiedLayerNormalization, OP_RMSNormalization},
    .needs = OP_SkipLayerNormalization,
    .rewrite = rewrite,
    FORMS(forms),
};
