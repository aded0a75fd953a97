#include "rules/precision/half_attention.h"

#include <float.h>
#include <math.h>

#include "rules/precision/narrow.h"
#include "rules/precision/range.h"
#include "rules/precision/unpacking.h"

/* Half of float16's range, so that adding a score leaves a masked key finite. */
#define BIAS_LIMIT 32768

/* From here on, float32 has no digits left for a score. */
#define SWALLOWS_SCORES 0x1p25

typedef struct {
    Value *bias;  /* in float16 */
    Value *peaks; /* the largest that each query can see of the original; NULL if not known */
} HalfBias;

static Value *emit_clamped(Match *m, Value *value, float limit)
{
    if (m->model->opset < 11)
        return emit(m, OP_Clip, IN(value),
                    ATTRS(FLOAT_ATTR("min", -limit), FLOAT_ATTR("max", limit)));
    return emit(
        m, OP_Clip,
        IN(value, constant_scalar(m, DT_FLOAT, -limit), constant_scalar(m, DT_FLOAT, limit)),
        NO_ATTRS);
}

static bool is_causal(const Node *node)
{
    return attr_int(node, "unidirectional", 0) == 1 || attr_int(node, "is_causal", 0) ||
           node->op == OP_GroupQueryAttention;
}

/* The place of each query among the keys. The standard operator's follow the past; the others'
 * end with the last key. */
static Value *emit_query_places(Match *m, const Value *bias, Value *n_keys)
{
    if (m->root->op != OP_Attention) {
        Value *n_past = emit(m, OP_Sub, IN(n_keys, emit_size(m, dim_of(bias, -2))), NO_ATTRS);
        return emit_range(m, n_past, n_keys);
    }
    Value *query = input_of(m->root, ATTENTION_QUERY),
          *past = input_of(m->root, ATTENTION_PAST_KEY);
    offer_sizes(m, query);
    if (past)
        offer_sizes(m, past);
    Value *n_past = emit_size(m, past ? dim_of(past, -2) : size_of(m, 0));
    return emit_range(m, n_past, emit_binary(m, OP_Add, n_past, emit_size(m, dim_of(query, -2))));
}

static Value *emit_without_future(Match *m, Value *bias)
{
    offer_sizes(m, bias);
    Value *n_keys = emit_size(m, dim_of(bias, -1));
    Value *queries =
        emit_on_axes(m, OP_Unsqueeze, emit_query_places(m, bias, n_keys), 2, (Attr){0});
    Value *keys = emit_range(m, constant_scalar(m, DT_INT64, 0), n_keys);
    Value *is_future = emit(m, OP_Less, IN(queries, keys), NO_ATTRS);
    return emit(m, OP_Where, IN(is_future, constant_scalar(m, DT_FLOAT, -FLT_MAX), bias), NO_ATTRS);
}

static HalfBias narrow_bias(Match *m, Value *bias)
{
    const Node *spread = made_by(bias, OP_Expand);
    bool causal = is_causal(m->root);
    if (before_widening(bias) || (bias->tensor && range_of(m, bias) != RANGE_HUGE))
        return (HalfBias){narrow(m, bias), NULL};
    if (spread && !causal && !made_by(input_of(spread, 0), OP_Expand) &&
        rank_of(input_of(spread, 0)) == rank_of(bias)) {
        HalfBias small = narrow_bias(m, input_of(spread, 0));
        small.bias = emit(m, OP_Expand, IN(small.bias, input_of(spread, 1)), NO_ATTRS);
        return small;
    }
    if (rank_of(bias) < 2 || m->model->opset < (causal ? 11 : 9))
        return (HalfBias){narrow(m, emit_clamped(m, bias, BIAS_LIMIT)), NULL};
    Value *seen = causal ? emit_without_future(m, bias) : bias;
    Value *peaks = emit_on_axes(m, OP_ReduceMax, seen, 1U << (rank_of(bias) - 1), (Attr){0});
    /* A row of nothing but -inf would be NaN. */
    peaks = emit_clamped(m, peaks, FLT_MAX);
    Value *shifted = emit(m, OP_Sub, IN(bias, peaks), NO_ATTRS);
    Value *clamped = emit_clamped(m, shifted, BIAS_LIMIT);
    if (m->root->op == OP_Attention) { /* it gives zeros for such a row */
        Value *is_infinite = emit_binary(m, OP_Less, bias, constant_scalar(m, DT_FLOAT, -FLT_MAX));
        clamped = emit(m, OP_Where, IN(is_infinite, bias, clamped), NO_ATTRS);
    }
    return (HalfBias){narrow(m, clamped), peaks};
}

static Value *emit_in_shape(Match *m, Value *value, int rank, const int64_t *sizes)
{
    return emit_binary(m, OP_Reshape, value, constant_ints(m, rank, sizes));
}

/* For a query of [B, S, N * H], and `is_blind` of [..., N, S, 1]. */
static Value *emit_muted_by_head(Match *m, Value *query, Value *is_blind, Value *zero)
{
    int64_t heads = attr_int(m->root, "num_heads", attr_int(m->root, "q_num_heads", 0));
    int rank = rank_of(is_blind);
    Value *movable = emit_cast(m, is_blind, target_moves(m->target, DT_BOOL) ? DT_BOOL : DT_FLOAT);
    movable = emit_transpose(m, movable, rank, rank == 3 ? (int[]){1, 0, 2} : (int[]){0, 2, 1, 3});
    is_blind = emit_cast(m, movable, DT_BOOL);
    if (rank_of(zero) != 0)
        zero = emit_in_shape(m, zero, 2, (int64_t[]){heads, -1});
    query = emit_in_shape(m, query, 4, (int64_t[]){0, 0, heads, -1});
    return emit_in_shape(m, emit(m, OP_Where, IN(is_blind, zero, query), NO_ATTRS), 3,
                         (int64_t[]){0, 0, -1});
}

/* `bias` is that of Q, K and V, which the kernel will add; or NULL. */
static Value *emit_muted(Match *m, Value *query, Value *peaks, Value *bias)
{
    bool joins_heads = rank_of(query) == 3 && rank_of(peaks) > 2;
    bool by_head = joins_heads && rank_of(peaks) <= 4 && static_dim(peaks, -3) != 1;
    if (joins_heads && !by_head)
        peaks = emit_on_axes(m, OP_ReduceMax, peaks, 1U << (rank_of(peaks) - 3),
                             INT_ATTR("keepdims", 0));
    Value *is_blind =
        emit(m, OP_Less, IN(peaks, constant_scalar(m, DT_FLOAT, -SWALLOWS_SCORES)), NO_ATTRS);
    Value *zero = constant_scalar(m, DT_FLOAT16, 0);
    if (bias)
        zero =
            emit(m, OP_Neg, IN(emit_slice(m, bias, 0, size_of(m, 0), dim_of(query, -1))), NO_ATTRS);
    return by_head ? emit_muted_by_head(m, query, is_blind, zero)
                   : emit(m, OP_Where, IN(is_blind, zero, query), NO_ATTRS);
}

/* com.microsoft's Attention makes its queries itself, so it is taken apart. */
static const Node *emit_apart(Match *m, Value **inputs, HalfBias half, const Ints *widths)
{
    Value *joint = emit(m, OP_MatMul, IN(inputs[PACKED_X], inputs[PACKED_WEIGHTS]), NO_ATTRS);
    Thirds parts = emit_thirds(m, joint, widths);
    parts.at[0] = emit_muted(m, parts.at[0], half.peaks, inputs[PACKED_BIAS]);
    return emit_unpacked(m, parts, inputs[PACKED_BIAS], half.bias)->producer;
}

static bool takes_plain_query(const Node *node)
{
    int rank = rank_of(input_of(node, 0));
    if (node->op == OP_Attention)
        return rank == 3 || rank == 4;
    return node->op != OP_ContribAttention && rank == 3 && input_of(node, MHA_KEY);
}

bool need_half_attention(Match *m)
{
    const Node *node = m->root;
    const Value *scores = output_of(node, ATTENTION_SCORES); /* the fourth of the others too */
    if (scores && scores->uses)
        return decline(m, WHY_RANGE, "its masked scores are read, and float16 cannot hold them");
    return node->op != OP_Attention || !is_causal(node) || !input_of(node, ATTENTION_KEY_LENGTHS) ||
           decline(m, WHY_ATTRIBUTE, "its causal mask depends on each sequence's length");
}

const Node *emit_half_attention(Match *m, Value **inputs)
{
    const Node *node = m->root;
    int bias_at = op_input_with(node->op, INPUT_SCORE_BIAS);
    HalfBias half = narrow_bias(m, inputs[bias_at]);
    Ints widths;
    inputs[bias_at] = half.bias;
    if (half.peaks && node->op == OP_ContribAttention && is_plain_attention(node) &&
        attention_widths(node, &widths))
        return emit_apart(m, inputs, half, &widths);
    if (half.peaks && takes_plain_query(node))
        inputs[0] = emit_muted(m, inputs[0], half.peaks,
                               node->op == OP_MultiHeadAttention ? inputs[MHA_BIAS] : NULL);
    return emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS);
}
