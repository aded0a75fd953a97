/* Gelu(an int8 product)  =>  FastGelu of it
 * The tanh form is faster, and differs by at most 4.7e-4: far less than the product's own error. */
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, 0);
    if (!made_by(x, OP_MatMulIntegerToFloat))
        return false;
    Node *fused = emit_fused(m, OP_FastGelu, IN(x, input_of(m->root, 1)), NO_ATTRS, 1);
    return replace(m, result_of(m), fused->outputs[0]);
}

const Rule rule_fast_gelu = {
    .name = "fast-gelu",
    .summary = "With precision=int8, uses the tanh form of a Gelu after a quantized product",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .starts = {OP_Gelu, OP_ContribGelu, OP_BiasGelu},
    .rewrite = rewrite,
};
