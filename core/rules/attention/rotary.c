/* Pairs of a head's channels, rotated by an angle for each token  =>  RotaryEmbedding
 *
 * The operator's tables have one row for each token and one column for each pair. */
#include "rules/attention/read/rotation.h"
#include "rules/rules.h"

/* After a rotation's Add may come the Unsqueeze, Concat and Reshape that join its pairs, and a
 * Concat of the channels that pass. Each attempt takes in one node less. */
#define MAX_FOLLOWERS 4

enum { BATCH, HEADS, LENGTH, SIZE };

/* The rows of a rotation. */
typedef struct {
    const Sym *batch, *length;
    const Sym *sets; /* of angles: the batch, or 1 */
    int64_t heads;
    bool heads_first;
} Tokens;

static bool need_tokens(Match *m, const Rotation *rotation, Tokens *tokens)
{
    const Shape *rows = &rotation->rows, *angles = &rotation->angle_rows;
    bool has_heads = rows->rank == 3;
    bool heads_first =
        has_heads && sym_is(angles->dim[1], 1) && sym_equal(angles->dim[2], rows->dim[2]);
    int length = heads_first ? 2 : 1, heads = 3 - length;
    *tokens = (Tokens){rows->dim[0], rows->dim[length], angles->dim[0], 1, heads_first};
    if (has_heads && !(sym_to_int(rows->dim[heads], &tokens->heads) && tokens->heads > 0 &&
                       tokens->heads <= INT32_MAX / rotation->width))
        return decline(m, WHY_SHAPE, "the number of heads in %s is not fixed",
                       shape_format(m->job, rows));
    return (sym_equal(angles->dim[length], tokens->length) &&
            (!has_heads || sym_is(angles->dim[heads], 1))) ||
           decline(m, WHY_SHAPE, "the angles are %s, not one set for each token of %s",
                   shape_format(m->job, angles), shape_format(m->job, rows));
}

static Value *emit_table(Match *m, const Rotation *rotation, const Tokens *tokens,
                         const Angles *angles)
{
    const Sym *rows = sym_mul(tokens->sets, tokens->length);
    const Channel *first = &angles->first;
    const int64_t end = first->index + (rotation->rotated / 2 - 1) * angles->step + 1;
    Value *matrix = emit_reshape(m, first->value, SHAPE(rows, size_of(m, first->width)));
    if (angles->step == 1)
        return emit_slice(m, matrix, 1, size_of(m, first->index), size_of(m, end));
    need_opset(m, 10, "a Slice with a step");
    return emit(m, OP_Slice,
                IN(matrix, constant_ints(m, 1, &first->index), constant_ints(m, 1, &end),
                   constant_ints(m, 1, &(int64_t){1}), constant_ints(m, 1, &angles->step)),
                NO_ATTRS);
}

/* With one set of angles for the whole batch, the positions are just an offset of 0. */
static Value *emit_positions(Match *m, const Sym *sets, const Sym *batch, const Sym *length)
{
    if (sym_is(sets, 1))
        return constant_ints(m, 1, &(int64_t){0});
    Value *count = emit_size(m, sym_mul(sets, length));
    Value *rows = emit_range(m, constant_scalar(m, DT_INT64, 0), count);
    return emit_expand(m, emit_reshape(m, rows, SHAPE(sets, length)), SHAPE(batch, length));
}

/* Heads that were just split off are rotated before the split, so that attention can merge it. */
static bool find_unsplit(Match *m, Value *x, View *merged)
{
    const Node *transpose = made_by(x, OP_Transpose);
    if (!transpose || !view_start(m->model->symbols, input_of(transpose, 0), merged) ||
        !view_apply(merged, transpose) || !view_transpose(merged, (int[]){0, 2, 1, 3}))
        return false;
    view_reshape(merged, SHAPE(dim_of(x, BATCH), dim_of(x, LENGTH),
                               sym_mul(dim_of(x, HEADS), dim_of(x, SIZE))));
    return view_in_order(merged);
}

/* The standard operator takes its tables as [batch, length, pairs], and broadcasts neither. */
static Value *emit_for_each_row(Match *m, const Tokens *tokens, Value *table)
{
    const Sym *pairs = dim_of(table, 1);
    return emit_expand(m, emit_reshape(m, table, SHAPE(tokens->sets, tokens->length, pairs)),
                       SHAPE(tokens->batch, tokens->length, pairs));
}

static bool has_own_operator(const Match *m)
{
    return provider_has(m->target->provider, OP_ContribRotary);
}

static Value *emit_rotary(Match *m, const Rotation *rotation, const Tokens *tokens, Value *x)
{
    Value *cos = emit_table(m, rotation, tokens, &rotation->cos);
    Value *sin = emit_table(m, rotation, tokens, &rotation->sin);
    Attrs attrs = ATTRS(INT_ATTR("num_heads", tokens->heads),
                        ATTR_IF(rotation->interleaved, INT_ATTR("interleaved", 1)),
                        ATTR_IF(rotation->rotated < rotation->width,
                                INT_ATTR("rotary_embedding_dim", rotation->rotated)));
    if (has_own_operator(m)) {
        Value *positions = emit_positions(m, tokens->sets, tokens->batch, tokens->length);
        return emit_fused(m, OP_ContribRotary, IN(x, positions, cos, sin), attrs, 1)->outputs[0];
    }
    cos = emit_for_each_row(m, tokens, cos);
    sin = emit_for_each_row(m, tokens, sin);
    return emit_fused(m, OP_RotaryEmbedding, IN(x, cos, sin), attrs, 1)->outputs[0];
}

/* Both operators take [batch, heads, length, size] or [batch, length, heads * size]. */
static Value *emit_rotated(Match *m, const Rotation *rotation, const Tokens *tokens)
{
    const Sym *heads = size_of(m, tokens->heads), *size = size_of(m, rotation->width);
    Value *x = rotation->x.value;
    View merged;
    if (rotation->x.width != rotation->width)
        x = emit_slice(m, x, rotation->rows.rank, size_of(m, rotation->x.index),
                       size_of(m, rotation->x.index + rotation->width));
    if (!tokens->heads_first)
        return emit_rotary(
            m, rotation, tokens,
            emit_reshape(m, x, SHAPE(tokens->batch, tokens->length, sym_mul(heads, size))));
    if (!has_own_operator(m) || !find_unsplit(m, x, &merged))
        return emit_rotary(m, rotation, tokens, x);
    Value *rotated = emit_rotary(m, rotation, tokens, emit_view(m, &merged));
    return emit_transpose(
        m, emit_reshape(m, rotated, SHAPE(tokens->batch, tokens->length, heads, size)), 4,
        (int[]){0, 2, 1, 3});
}

static Value *after_followers(Value *value, int count)
{
    for (; value && count; count--) {
        const Node *user = sole_user(value);
        value =
            user && (user->op == OP_Concat || op_has(user->op, RESHAPES)) ? user->outputs[0] : NULL;
    }
    return value;
}

static bool rewrite(Match *m)
{
    Value *result = after_followers(result_of(m), MAX_FOLLOWERS - m->attempt);
    Rotation rotation;
    Tokens tokens;
    return result && rotation_read(m, result, &rotation) && need_tokens(m, &rotation, &tokens) &&
           replace(m, result,
                   emit_reshape(m, emit_rotated(m, &rotation, &tokens), shape_of(result)));
}

const Rule rule_rotary = {
    .name = "rotary",
    .summary = "Fuses rotary position embedding into RotaryEmbedding",
    .stage = STAGE_LOCAL,
    .starts = {OP_Add},
    .fallbacks = MAX_FOLLOWERS,
    .rewrite = rewrite,
};
