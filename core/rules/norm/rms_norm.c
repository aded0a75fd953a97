/* x / sqrt(mean(x^2) + epsilon) * gamma  =>  RMSNormalization, or its twin before opset 23 */
#include "rules/norm/norm.h"
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Norm norm;
    if (!norm_describe(m, false, &norm))
        return false;
    Op op = target_choose(m->target, OP_RMSNormalization, OP_SimplifiedLayerNormalization);
    Node *fused = emit_fused(m, op, IN(norm.x, norm.gamma), ATTRS(norm.axis, norm.epsilon), 1);
    return replace(m, norm.result, fused->outputs[0]);
}

const Rule rule_rms_norm = {
    .name = "rms-norm",
    .summary = "Fuses RMSNorm and its scale into one operator",
    .stage = STAGE_LOCAL,
    .starts = {OP_Sqrt, OP_Pow, OP_BatchNormalization},
    .rewrite = rewrite,
};
