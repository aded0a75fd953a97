#include "rules/attention/emit/per_text.h"

#include <math.h>

#include "rewrite/branches.h"
#include "rules/attention/emit/emit.h"
#include "target/cost.h"

/* A bias is float. */
static bool is_padding(const Value *mask)
{
    return mask->type == DT_INT32;
}

bool can_run_per_text(const Node *attention, const Value *mask)
{
    const Value *keys = input_of(attention, MHA_KEY);
    bool excludes = attr_float(attention, "mask_filter_value", -1e4F) <= EXCLUDING_BIAS;
    bool spans_keys =
        sym_equal(dim_of(mask, 0), dim_of(keys, 0)) && sym_equal(dim_of(mask, -1), dim_of(keys, 1));
    /* The kernel takes no key padding of another shape. */
    return attention->graph->model->opset >= op_table[OP_Scan].since &&
           (is_padding(mask) ? excludes : spans_keys);
}

static Value *emit_rows_of_bias(Match *m, Value *bias)
{
    return emit_on_axes(m, OP_Squeeze, bias, 1U << 1 | 1U << 2, (Attr){0});
}

/* [B, T] of bool. */
static Value *emit_hidden_keys(Match *m, Value *mask)
{
    if (is_padding(mask))
        return emit_binary(m, OP_Less, mask, constant_scalar(m, DT_INT32, 1));
    return emit_binary(m, OP_Less, emit_rows_of_bias(m, mask),
                       constant_scalar(m, DT_FLOAT, nextafterf(EXCLUDING_BIAS, 0)));
}

static Value *emit_by_text(Match *m, Op reduction, Value *value)
{
    return emit_on_axes(m, reduction, value, 1U << 1, INT_ATTR("keepdims", 0));
}

/* Not 0 if a text has no key at all, or a bias does more than hide some. */
static Value *emit_flaws(Match *m, Value *mask, Value *hidden, Value *ones)
{
    Value *blind = emit_total(m, OP_ReduceMax, emit_by_text(m, OP_ReduceMin, ones));
    if (is_padding(mask))
        return blind;
    Value *rest =
        emit(m, OP_Where, IN(hidden, constant_scalar(m, DT_FLOAT, 0), emit_rows_of_bias(m, mask)),
             NO_ATTRS);
    return emit_binary(m, OP_Add, blind, emit_total(m, OP_ReduceL1, rest));
}

Value *emit_suits_per_text(Match *m, Value *mask, bool for_any_padding)
{
    Value *hidden = emit_hidden_keys(m, mask), *ones = emit_cast(m, hidden, DT_FLOAT);
    Value *unfit = emit_cast(m, emit_flaws(m, mask, hidden, ones), DT_BOOL);
    if (!for_any_padding) {
        Value *mean = emit_total(m, OP_ReduceMean, emit_by_text(m, OP_ReduceSum, ones));
        Value *too_few =
            emit_binary(m, OP_Less, mean, constant_scalar(m, DT_FLOAT, BREAK_EVEN_HIDDEN_KEYS));
        unfit = emit_binary(m, OP_Or, unfit, too_few);
    }
    return emit_unary(m, OP_Not, unfit);
}

enum { SLICE_QUERY, SLICE_KEY, SLICE_VALUE, SLICE_HIDDEN };

/* NonZero gives [1, n], so the Gathers add the batch of one. */
static void emit_one_text(Match *m, const void *attention, Value *const slices[], Value *results[])
{
    Value *places = emit_unary(m, OP_NonZero, emit_unary(m, OP_Not, slices[SLICE_HIDDEN]));
    Value *inputs[MHA_PADDING] = {
        [MHA_QUERY] = emit_on_axes(m, OP_Unsqueeze, slices[SLICE_QUERY], 1U, (Attr){0}),
        [MHA_KEY] = emit_binary(m, OP_Gather, slices[SLICE_KEY], places),
        [MHA_VALUE] = emit_binary(m, OP_Gather, slices[SLICE_VALUE], places),
        [MHA_BIAS] = input_of(attention, MHA_BIAS)};
    const Node *one = emit_copy(m, attention, (Inputs){MHA_PADDING, inputs}, NO_ATTRS);
    results[0] = emit_on_axes(m, OP_Squeeze, one->outputs[0], 1U, (Attr){0});
}

Value *emit_per_text(Match *m, const Node *attention, Value *mask)
{
    Value *result;
    emit_scan(m,
              IN(input_of(attention, MHA_QUERY), input_of(attention, MHA_KEY),
                 input_of(attention, MHA_VALUE), emit_hidden_keys(m, mask)),
              (Steps){emit_one_text, attention, 1}, &result);
    return result;
}
