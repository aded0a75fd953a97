#include "rules/precision/narrow.h"

#include "rules/precision/range.h"

#define MAX_CHAIN 16

Value *before_widening(const Value *value)
{
    const Node *cast = made_by(value, OP_Cast);
    return cast && input_of(cast, 0)->type == DT_FLOAT16 ? input_of(cast, 0) : NULL;
}

ListedMatrix *listed_weight(Match *m, Value *value)
{
    typedef ListedMatrix *Listed;
    if (!value || !is_weight(value) || rank_of(value) < 2)
        return NULL;
    Listed *listed = MEMO(m->job, m->job_memo, Listed, value);
    if (!*listed)
        *listed = ledger_list(m, value->tensor, value);
    return *listed;
}

/* The constant that stands in for `value`, with the numbers of `wide`. */
static Value *store_in_half(Match *m, Value *value, const Tensor *wide)
{
    const Tensor *tensor = tensor_cast(wide, DT_FLOAT16);
    ListedMatrix *listed = listed_weight(m, value);
    Value *half = constant(m, tensor);
    half->name = half->name ? half->name : value->name;
    if (listed) {
        listed->bits = 16;
        ledger_store(m, listed, tensor, "");
    }
    return half;
}

Value *narrow(Match *m, Value *value)
{
    if (before_widening(value))
        return before_widening(value);
    if (!value->tensor || !tensor_can_derive(value->tensor))
        return emit_cast(m, value, DT_FLOAT16);
    return store_in_half(m, value, value->tensor);
}

Value *narrow_scaled(Match *m, Value *weight, double factor)
{
    const Tensor *scalar = constant_scalar(m, DT_FLOAT, factor)->tensor;
    return store_in_half(m, weight, tensor_scale_rows(weight->tensor, scalar));
}

static Value *before_casts(Value *value)
{
    const Node *cast = made_by(value, OP_Cast);
    DType from = cast ? input_of(cast, 0)->type : DT_UNKNOWN;
    return from == DT_FLOAT || from == DT_FLOAT16 ? input_of(cast, 0) : value;
}

/* If the value is another times a scalar: that other, with `factor` multiplied by the scalar. */
static Value *before_scaling(Value *value, Number *factor)
{
    const Node *node = before_casts(value)->producer;
    Number number;
    if (!node || (node->op != OP_Mul && node->op != OP_Div))
        return NULL;
    for (int i = 1; i >= (node->op == OP_Div); i--) {
        if (rank_of(input_of(node, i)) <= 1 && scalar_of(input_of(node, i), &number) &&
            number != 0 && rank_of(input_of(node, !i)) != 0) {
            *factor *= node->op == OP_Div ? 1 / number : number;
            return input_of(node, !i);
        }
    }
    return NULL;
}

Value *narrow_factor(Match *m, Value *value)
{
    Value *start = value;
    Number factor = 1;
    int length = 0;
    for (Value *earlier; length < MAX_CHAIN && (earlier = before_scaling(start, &factor)); length++)
        start = earlier;
    if (length < 2)
        return narrow(m, value);
    start = before_casts(start);
    Value *scalar = constant_scalar(m, DT_FLOAT, factor);
    if (start->type == DT_FLOAT16 && range_of(m, scalar) == RANGE_FITS)
        return emit(m, OP_Mul, IN(start, narrow(m, scalar)), NO_ATTRS);
    return narrow(m, emit(m, OP_Mul, IN(emit_cast(m, start, DT_FLOAT), scalar), NO_ATTRS));
}
