/* LayerNorm(x + skip), or SkipLayerNormalization  =>  LayerNorm(Sum(x, skip))
 *
 * The CPU kernel of SkipLayerNormalization is several times slower than its two parts. ONNX Runtime
 * fuses an Add into it when it loads the model, but not a Sum. */
#include "rules/norm/residual.h"
#include "rules/rules.h"
#include "target/cost.h"

static bool is_used(const Node *node, int output)
{
    return output_of(node, output) && output_of(node, output)->uses;
}

static bool take_apart(Match *m, const Node *fused)
{
    Value *x = input_of(fused, 0);
    if (is_used(fused, SKIP_NORM_MEAN) || is_used(fused, SKIP_NORM_INVERSE_DEVIATION))
        return false;
    if (input_of(fused, SKIP_NORM_BIAS))
        x = emit(m, OP_Add, IN(x, input_of(fused, SKIP_NORM_BIAS)), NO_ATTRS);
    Value *sum = fused_as(m, emit(m, OP_Sum, IN(x, input_of(fused, SKIP_NORM_SKIP)), NO_ATTRS));
    if (is_used(fused, SKIP_NORM_SUM))
        replace(m, fused->outputs[SKIP_NORM_SUM], sum);
    return replace(m, result_of(m),
                   emit(m, OP_LayerNormalization,
                        IN(sum, input_of(fused, SKIP_NORM_GAMMA), input_of(fused, SKIP_NORM_BETA)),
                        ATTRS(FLOAT_ATTR("epsilon", attr_float(fused, "epsilon", 1e-12F)))));
}

static bool rewrite(Match *m)
{
    /* A Sum broadcasts only from opset 8 on. */
    if (!splits_residuals(m) || input_of(m->root, 0)->type != DT_FLOAT || m->model->opset < 8)
        return false;
    if (m->root->op == OP_SkipLayerNormalization)
        return m->root->proto && take_apart(m, m->root); /* else a Plan has asked for it */
    const Node *add = residual_before(m->root);
    if (!add || add->op == OP_Sum)
        return false;
    emit_before(m, add->next);
    return replace(m, add->outputs[0],
                   fused_as(m, emit(m, OP_Sum, IN(input_of(add, 0), input_of(add, 1)), NO_ATTRS)));
}

static bool suits(const Target *target)
{
    return !kernel_pays(target, KERNEL_SKIP_LAYER_NORM);
}

const Rule rule_residual_sum = {
    .name = "residual-sum",
    .summary = "Stops ONNX Runtime from fusing SkipLayerNormalization where that is slower",
    .stage = STAGE_RESIDUAL,
    .starts = {OP_LayerNormalization, OP_SkipLayerNormalization},
    .suits = suits,
    .rewrite = rewrite,
};
