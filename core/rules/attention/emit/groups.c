/* Keys and values that a group of query heads shares. The graph repeats each of them for the heads
 * of its group, by an Expand or a Tile, or by broadcasting in the product. */
#include "rules/attention/emit/inputs.h"

typedef struct {
    int64_t times;
    View once;    /* [batch, key heads, length, size] */
    Number scale; /* that is applied after repeating */
} Repeats;

static const Repeats none = {.times = 1};

static Shape heads_first(const Match *m, const Attention *attention, const Operand *operand,
                         int64_t times)
{
    return SHAPE(attention->batch, size_of(m, attention->heads / times), operand->length,
                 size_of(m, operand->size));
}

/* The product broadcasts the last of the leading axes, and no other. */
static Repeats broadcast_repeats(const Match *m, const Attention *attention, const Operand *operand)
{
    Repeats repeats = {.scale = 1};
    if (!operand_view(m, operand, &repeats.once))
        return none;
    const Shape *own = &repeats.once.shape, *lead = &operand->lead;
    int missing = lead->rank + 2 - own->rank, shared = lead->rank;
    while (shared > 0 && (shared <= missing || sym_is(own->dim[shared - 1 - missing], 1)) &&
           sym_to_int(lead->dim[shared - 1], &repeats.times))
        shared--;
    for (int i = 0; i < shared; i++) {
        if (!sym_equal(lead->dim[i], i < missing ? size_of(m, 1) : own->dim[i - missing]))
            return none;
    }
    if (!sym_to_int(shape_span(m->model->symbols, lead, shared, lead->rank), &repeats.times) ||
        repeats.times < 2 || attention->heads % repeats.times)
        return none;
    view_reshape(&repeats.once, heads_first(m, attention, operand, repeats.times));
    return repeats;
}

/* The one axis that an Expand or a Tile widens from 1; else -1. */
static int widened_axis(const Node *node)
{
    const Value *from = input_of(node, 0), *to = node->outputs[0];
    int widened = -1;
    for (int i = 0; rank_of(from) == rank_of(to) && i < rank_of(to); i++) {
        if (sym_equal(dim_of(from, i), dim_of(to, i)))
            continue;
        if (widened >= 0 || static_dim(from, i) != 1)
            return -1;
        widened = i;
    }
    return widened;
}

/* Whether the trail's far end holds the operand in this order, with the widened axis as the last
 * factor of its heads. */
static bool widens_heads(const Match *m, const Trail *trail, int axis, Layout layout)
{
    Value *widened = trail_value(trail, trail->length);
    const Attention *attention = trail->attention;
    const Sym *heads = sym_times(attention->batch, attention->heads);
    View view;
    return view_start(m->model->symbols, widened, &view) &&
           trail_compose(m, trail, trail->length, layout, false, &view) && view_in_order(&view) &&
           sym_equal(shape_span(m->model->symbols, &widened->shape, 0, axis + 1),
                     layout == LAYOUT_MERGED ? sym_mul(heads, trail->operand.length) : heads);
}

static Repeats stored_repeats(const Match *m, const Attention *attention, const Operand *operand,
                              bool through_scales)
{
    Trail trail = trail_of(attention, operand, through_scales);
    const Node *node = trail_value(&trail, trail.length)->producer;
    int axis = node && (node->op == OP_Expand || node->op == OP_Tile) ? widened_axis(node) : -1;
    if (axis < 0)
        return none;
    Repeats repeats = {static_dim(node->outputs[0], axis),
                       .scale = trail_scale(&trail, trail.length)};
    if (repeats.times < 2 || attention->heads % repeats.times ||
        !view_start(m->model->symbols, input_of(node, 0), &repeats.once))
        return none;
    Shape shape = heads_first(m, attention, operand, repeats.times);
    if (widens_heads(m, &trail, axis, LAYOUT_HEADS_FIRST)) {
        view_reshape(&repeats.once, shape);
        return repeats;
    }
    view_reshape(&repeats.once, SHAPE(shape.dim[0], shape.dim[2], shape.dim[1], shape.dim[3]));
    return widens_heads(m, &trail, axis, LAYOUT_MERGED) &&
                   view_transpose(&repeats.once, (int[]){0, 2, 1, 3})
               ? repeats
               : none;
}

static Repeats repeats_of(const Match *m, const Attention *attention, int index)
{
    Operand own = operand_at_own_length(attention->operand[index]);
    return operand_is_broadcast(&own) ? broadcast_repeats(m, attention, &own)
                                      : stored_repeats(m, attention, &own, index != VALUE);
}

int64_t count_key_heads(const Match *m, const Attention *attention)
{
    int64_t times = repeats_of(m, attention, KEY).times;
    return times == repeats_of(m, attention, VALUE).times ? attention->heads / times
                                                          : attention->heads;
}

bool has_groups(const Attention *attention)
{
    return attention->key_heads < attention->heads;
}

Number emit_key_heads(Match *m, const Attention *attention, Attention *keys)
{
    Number scale = 1;
    *keys = *attention;
    keys->heads = attention->key_heads;
    for (int i = KEY; has_groups(attention) && i <= VALUE; i++) {
        Repeats repeats = repeats_of(m, attention, i);
        const Operand *repeated = &attention->operand[i];
        keys->operand[i] = (Operand){.value = emit_view(m, &repeats.once),
                                     .perm = {0, 1, 2, 3},
                                     .lead = SHAPE(keys->batch, size_of(m, keys->heads)),
                                     .length = repeated->length,
                                     .size = repeated->size};
        scale *= repeats.scale;
    }
    return scale;
}
