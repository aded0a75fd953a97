/* Gelu(an int8 product + bias)  =>  FastGelu(the product, bias)
 * The tanh form is faster, and differs by at most 4.7e-4: far less than the product's own error. */
#include "rules/bias.h"
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, GELU_X), *bias = input_of(m->root, GELU_BIAS);
    Biased sum;
    if (!bias && split_bias(m, x, &sum)) {
        x = sum.x;
        bias = sum.bias;
    } else if (m->root->op == OP_FastGelu) {
        return false;
    }
    return made_by(x, OP_MatMulIntegerToFloat) &&
           replace(m, result_of(m),
                   emit_fused(m, OP_FastGelu, IN(x, bias), NO_ATTRS, 1)->outputs[0]);
}

const Rule rule_fast_gelu = {
    .name = "fast-gelu",
    .summary = "With precision=int8, uses Gelu's tanh approximation after a quantized MatMul",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .needs = OP_FastGelu,
    .starts = {OP_Gelu, OP_ContribGelu, OP_BiasGelu, OP_FastGelu},
    .rewrite = rewrite,
};
