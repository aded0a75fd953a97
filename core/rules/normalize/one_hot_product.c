/* MatMul(Cast(Equal(ids, [0, 1, ...])), W)  =>  Gather(W, ids)
 *
 * An id that equals none of the numbers gives zeros, for which the table gets one more row. */
#include <math.h>

#include "rules/rules.h"
#include "weights/survey.h"

/* 0, 1, 2, ... along the last axis, with no more axes than the ids. */
static bool counts_rows(const Value *numbers, const Value *ids, int64_t n_rows)
{
    const Tensor *tensor = numbers->tensor;
    if (!tensor || tensor->count != (uint64_t)n_rows || static_dim(numbers, -1) != n_rows ||
        tensor->rank > rank_of(ids) || (tensor->type != DT_INT32 && tensor->type != DT_INT64))
        return false;
    const void *bytes = tensor_bytes(tensor);
    for (size_t i = 0; i < tensor->count; i++) {
        if (number_load(tensor->type, bytes, i) != (Number)i)
            return false;
    }
    return ids->type == tensor->type && static_dim(ids, -1) == 1;
}

static bool emit_lookup(Match *m, Value *ids, const Tensor *weights)
{
    const int64_t row[] = {1, weights->dims[1]};
    const Tensor *parts[] = {weights, tensor_filled(m, (TensorType){DT_FLOAT, 2, row}, 0)};
    Value *beyond = constant_scalar(m, ids->type, (Number)weights->dims[0]);
    ids = emit_on_axes(m, OP_Squeeze, ids, 1U << (rank_of(ids) - 1), (Attr){0});
    Value *has_no_sign = emit_binary(m, OP_Greater, ids, constant_scalar(m, ids->type, -1));
    Value *is_known = emit_binary(m, OP_And, has_no_sign, emit_binary(m, OP_Less, ids, beyond));
    Value *rows = emit(m, OP_Where, IN(is_known, ids, beyond), NO_ATTRS);
    Value *table = constant(m, tensor_concat(COUNT_OF(parts), parts, 0));
    return replace(m, result_of(m), fused_as(m, emit_binary(m, OP_Gather, table, rows)));
}

static bool rewrite(Match *m)
{
    const Node *cast = made_by(input_of(m->root, MATMUL_X), OP_Cast);
    const Node *equal = cast ? made_by(input_of(cast, 0), OP_Equal) : NULL;
    const Value *weights = input_of(m->root, MATMUL_WEIGHTS);
    if (!equal || !weights->tensor || weights->type != DT_FLOAT || rank_of(weights) != 2 ||
        weights->n_uses > 1 || !tensor_can_derive(weights->tensor))
        return false;
    for (int side = 0; side < 2; side++) {
        Value *ids = input_of(equal, side);
        /* The product would multiply an infinite weight by 0. */
        if (counts_rows(input_of(equal, !side), ids, static_dim(weights, 0)))
            return isfinite(tensor_magnitude(weights->tensor)) &&
                   emit_lookup(m, ids, weights->tensor);
    }
    return false;
}

const Rule rule_one_hot_product = {
    .name = "one-hot-product",
    .summary = "Replaces a MatMul of one-hot vectors by a Gather",
    .stage = STAGE_LOCAL,
    .starts = {OP_MatMul},
    .rewrite = rewrite,
};
