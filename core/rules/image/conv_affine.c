/* Conv(x, W, b) + c  =>  Conv(x, W, b + c), and Conv(x, W, b) * c  =>  Conv(x, W * c, b * c),
 * for a constant c with one number for each channel, or one for all */
#include <math.h>

#include "rules/rules.h"
#include "weights/survey.h"

static bool is_by_channel(const Value *operand, const Tensor *weights)
{
    const Tensor *tensor = operand->tensor;
    int channel_axis = tensor ? tensor->rank - weights->rank + 1 : 0;
    if (!tensor || tensor->type != DT_FLOAT || tensor->rank > weights->rank)
        return false;
    return tensor->count == 1 ||
           (channel_axis >= 0 && tensor->count == (uint64_t)weights->dims[0] &&
            tensor->dims[channel_axis] == weights->dims[0]);
}

/* Scaled weights that another node reads too would be stored twice. */
static bool is_foldable(const Match *m, const Node *conv, const Value *operand)
{
    const Value *weights = input_of(conv, CONV_WEIGHTS), *bias = input_of(conv, CONV_BIAS);
    const Tensor *tensor = weights->tensor;
    return tensor && tensor->type == DT_FLOAT && tensor->rank > 2 && tensor_can_derive(tensor) &&
           is_by_channel(operand, tensor) && sole_user(conv->outputs[0]) == m->root &&
           (m->root->op == OP_Add || weights->n_uses == 1) &&
           (!bias || (bias->tensor && bias->type == DT_FLOAT &&
                      bias->tensor->count == (uint64_t)tensor->dims[0]));
}

static Number *channel_numbers(Match *m, const Value *value, size_t channels)
{
    Number *numbers = NEW_ARRAY(m->job, Number, channels);
    const void *bytes = value ? tensor_bytes(value->tensor) : NULL;
    for (size_t c = 0; value && c < channels; c++)
        numbers[c] = number_load(DT_FLOAT, bytes, c % value->tensor->count);
    return numbers;
}

/* An infinite weight would make a NaN of each 0 that it meets. */
static bool overflows(const Tensor *weights, const Tensor *factors)
{
    float largest = tensor_magnitude(factors);
    return largest > 1 && !isfinite(largest * tensor_magnitude(weights));
}

static bool fold_into(Match *m, Node *conv, const Value *operand)
{
    Value *weights = input_of(conv, CONV_WEIGHTS), *bias = input_of(conv, CONV_BIAS);
    const TensorType vector = {DT_FLOAT, 1, weights->tensor->dims};
    const bool scales = m->root->op == OP_Mul;
    if (scales && overflows(weights->tensor, operand->tensor))
        return false;
    size_t channels = (size_t)vector.dims[0];
    Number *given = channel_numbers(m, operand, channels),
           *shift = channel_numbers(m, bias, channels);
    for (size_t c = 0; c < channels; c++) {
        shift[c] = scales ? shift[c] * given[c] : shift[c] + given[c];
        if (!isfinite((float)shift[c]))
            return false;
    }
    TensorPool *pool = &m->model->tensors;
    if (scales)
        weights = constant(
            m, tensor_scale_rows(weights->tensor, tensor_from_numbers(pool, vector, given)));
    if (bias || !scales)
        bias = constant(m, tensor_from_numbers(pool, vector, shift));
    Value *folded =
        emit_like(m, OP_Conv, conv, IN(input_of(conv, CONV_X), weights, bias), NO_ATTRS);
    return replace(m, result_of(m), fused_as(m, folded));
}

static bool rewrite(Match *m)
{
    for (int side = 0; side < 2; side++) {
        Node *conv = made_by(input_of(m->root, side), OP_Conv);
        if (conv && is_foldable(m, conv, input_of(m->root, !side)))
            return fold_into(m, conv, input_of(m->root, !side));
    }
    return false;
}

const Rule rule_conv_affine = {
    .name = "conv-affine",
    .summary = "Folds a constant Add or Mul into the Conv before it",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_Add, OP_Mul},
    .rewrite = rewrite,
};
