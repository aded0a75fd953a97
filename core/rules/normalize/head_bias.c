/* Reshape(x W, [..., heads, size]) + b  =>  Reshape(x W + b as a vector)
 * Keras and Flax add a projection's bias head by head. Next to its product, attention takes it in.
 */
#include "rules/rules.h"

enum { SPLIT = 1, BIAS };

static bool rewrite(Match *m)
{
    Value *split = m->slot[SPLIT], *product = input_of(split->producer, 0);
    const Value *bias = m->slot[BIAS];
    const int64_t columns = static_dim(product, -1);
    int axes = axes_of_row(&split->shape, dim_of(product, -1));
    if (!made_by(product, OP_MatMul) || axes < 2 || !bias->tensor ||
        !tensor_can_derive(bias->tensor) || static_count(bias) != columns ||
        axes != axes_of_row(&bias->shape, dim_of(product, -1)) || !same_shape(split, result_of(m)))
        return false;
    Value *vector = constant(m, tensor_reshape(bias->tensor, 1, &columns));
    Value *sum = emit(m, OP_Add, IN(product, vector), NO_ATTRS);
    return replace(m, result_of(m), emit_reshape(m, sum, shape_of(split)));
}

static const Pat pattern = OP(Add, AS(SPLIT, Reshape, VAR(0)), VAR(BIAS));

const Rule rule_head_bias = {
    .name = "head-bias",
    .summary = "Moves a per-head bias next to its MatMul",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_Add},
    .pattern = &pattern,
    .is_cleanup = true,
    .rewrite = rewrite,
};
