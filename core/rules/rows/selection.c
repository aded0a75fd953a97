/* The selected tokens at run time: one pair of indices for the whole graph, made from the masks'
 * values. So holes, left padding and rows of nothing but padding need no proof of their own. */
#include "facts/poles.h"
#include "rules/rows/demand.h"

#define KEY_AXIS 3
#define MAX_VISITS 32

static Value *whole(Match *m, int64_t value)
{
    return constant_scalar(m, DT_INT64, value);
}

static Value *at_own_positions(Match *m, const Selection *selection, Value *positions)
{
    Value *length = emit_size(m, selection->length);
    Value *places = emit_range(m, whole(m, 0), length);
    positions =
        emit_reshape(m, emit_cast(m, positions, DT_INT64), SHAPE(selection->batch, size_of(m, 1)));
    return emit_binary(m, OP_Equal, places, emit_binary(m, OP_Mod, positions, length));
}

static Value *at_position(Match *m, const Selection *selection, int64_t position)
{
    Value *length = emit_size(m, selection->length), *wanted = whole(m, position);
    Value *places = emit_range(m, whole(m, 0), length);
    return emit_binary(m, OP_Equal, places,
                       position < 0 ? emit_binary(m, OP_Add, length, wanted) : wanted);
}

/* A text with no key left attends to all of them. */
static Value *kept_by_padding(Match *m, Value *padding)
{
    Value *best = emit_on_axes(m, OP_ReduceMax, padding, 1U << 1, INT_ATTR("keepdims", 1));
    return emit_binary(m, OP_Or, emit_cast(m, padding, DT_BOOL),
                       emit_binary(m, OP_Less, best, constant_scalar(m, padding->type, 1)));
}

/* A key is unread if every query has another that is far above it. A NaN compares as read. */
static Value *kept_by_bias(Match *m, Value *bias)
{
    const Node *spread = made_by(bias, OP_Expand);
    if (spread && rank_of(input_of(spread, 0)) == rank_of(bias))
        bias = input_of(spread, 0);
    if (bias->type == DT_BOOL)
        bias = emit(
            m, OP_Where,
            IN(bias, constant_scalar(m, DT_FLOAT, 0), constant_scalar(m, DT_FLOAT, EXCLUDING_BIAS)),
            NO_ATTRS);
    bias = emit_cast(m, bias, DT_FLOAT);
    Value *best = emit_on_axes(m, OP_ReduceMax, bias, 1U << KEY_AXIS, INT_ATTR("keepdims", 1));
    Value *excluded = emit_binary(m, OP_Less, emit_binary(m, OP_Sub, bias, best),
                                  constant_scalar(m, DT_FLOAT, EXCLUDING_BIAS + 0.5));
    Value *by_all = emit_on_axes(m, OP_ReduceMin, emit_cast(m, excluded, DT_FLOAT),
                                 1U << 1 | 1U << 2, INT_ATTR("keepdims", 0));
    return emit_binary(m, OP_Less, by_all, constant_scalar(m, DT_FLOAT, 1));
}

static Value *kept_by_steps(Match *m, Attention attention)
{
    Value *bias = attention_restate(m, &attention) ? emit_masks(m, &attention) : NULL;
    if (bias && rank_of(bias) == KEY_AXIS + 1)
        return kept_by_bias(m, bias);
    spoil(m);
    return constant_scalar(m, DT_BOOL, 1);
}

static Value *kept_by(Match *m, const Selection *selection, const Reader *reader)
{
    switch (reader->kind) {
    case READER_POSITION: return at_position(m, selection, reader->position);
    case READER_PLACES: return at_own_positions(m, selection, reader->mask);
    case READER_PADDING: return kept_by_padding(m, reader->mask);
    case READER_BIAS: return kept_by_bias(m, reader->mask);
    case READER_STEPS: return kept_by_steps(m, *reader->attention);
    case READER_NONZERO:
    case READER_ZERO: break;
    }
    Value *nonzero = emit_cast(
        m, emit_reshape(m, reader->mask, SHAPE(selection->batch, selection->length)), DT_BOOL);
    return reader->kind == READER_ZERO ? emit_unary(m, OP_Not, nonzero) : nonzero;
}

/* Each text keeps its first token, so that no stand-in comes from another text. */
static Value *emit_kept(Match *m, const Selection *selection)
{
    Value *kept = at_position(m, selection, 0);
    for (int i = 0; i < selection->n_readers; i++) {
        const Reader *reader = &selection->readers[i];
        if (selection->needed >> i & 1 &&
            (reader->kind != READER_POSITION || reader->position != 0))
            kept = emit_binary(m, OP_Or, kept, kept_by(m, selection, reader));
    }
    return emit_expand(m, kept, SHAPE(selection->batch, selection->length));
}

static void emit_indices(Match *m, Selection *selection)
{
    Value *kept = selection->kept = emit_kept(m, selection);
    Value *places = emit_transpose(m, emit_unary(m, OP_NonZero, kept), 2, (int[]){1, 0});
    selection->gather = emit_on_axes(m, OP_Unsqueeze, places, 1U << 0, (Attr){0});

    Value *flat = emit_reshape(m, emit_cast(m, kept, DT_INT64),
                               SHAPE(sym_mul(selection->batch, selection->length)));
    Value *row = emit_binary(m, OP_Sub, emit_binary(m, OP_CumSum, flat, whole(m, 0)), whole(m, 1));
    row = emit_reshape(m, row, SHAPE(selection->batch, selection->length, size_of(m, 1)));
    selection->scatter = emit_binary(m, OP_Mul, row, constant_ints(m, 2, (int64_t[]){0, 1}));
}

Value *emit_packed_tokens(Match *m, Selection *selection, Value *all)
{
    if (!selection->gather)
        emit_indices(m, selection);
    return emit_binary(m, OP_GatherND, all, selection->gather);
}

/* A product or a norm makes a NaN of an infinity, and no later node hides a real token's NaN. */
static bool may_be_infinite(const Value *value, int *visits)
{
    const Node *node = value ? value->producer : NULL;
    if (!value || !dtype_is_float(value->type))
        return false;
    if (value->tensor)
        return value->tensor->bytes <= SMALL_TENSOR_BYTES && value->reach == REACH_INFINITE;
    if (!node || ++*visits > MAX_VISITS)
        return true;
    if (op_has(node->op, MULTIPLIES | ATTENDS) ||
        (op_has(node->op, BOUNDED) && value == node->outputs[0]))
        return false;
    bool infinite =
        has_pole(node) || node->op == OP_Exp || node->op == OP_Unknown || node->n_bodies;
    for (int i = 0; !infinite && i < node->n_inputs; i++)
        infinite = may_be_infinite(input_of(node, i), visits);
    return infinite;
}

/* A copy of the token before costs nothing, but an infinite one times a mask's 0 is a NaN. */
Value *emit_spread_tokens(Match *m, Selection *selection, Value *packed)
{
    Value *spread = emit_binary(m, OP_GatherND, packed, selection->scatter);
    if (!may_be_infinite(packed, &(int){0}))
        return spread;
    Shape tokens = SHAPE(selection->batch, selection->length);
    while (tokens.rank < rank_of(packed))
        tokens.dim[tokens.rank++] = size_of(m, 1);
    return emit(
        m, OP_Where,
        IN(emit_reshape(m, selection->kept, tokens), spread, constant_scalar(m, packed->type, 0)),
        NO_ATTRS);
}
