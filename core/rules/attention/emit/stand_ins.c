/* A fill such as -10000 beside another mask, as in GPT-2.
 *
 * Where the other mask sinks all kept keys of a row as low, the filled ones get weight, and by the
 * fill alone. No bias takes a score away, but a key of zeros has none. So each filled key that
 * counts in some row gets a stand-in at the end, with zeros for its key and the same value. Which
 * those are is computed from the masks, once for all layers. Without left padding there are none.
 */
#include <math.h>

#include "rewrite/forms.h"
#include "rules/attention/emit/emit.h"
#include "rules/attention/read/scores.h"

static bool is_weak_fill(const Attention *attention, int index)
{
    return attention->steps[index].kind == STEP_FILL &&
           !absorbs_scores(scaled_fill(attention, index));
}

/* With a cache, copying all keys for each new token would cost more than fusing gains. */
static bool needs_stand_ins(const Attention *attention)
{
    const Operand *operands = attention->operand;
    bool found = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        bool weak = is_weak_fill(attention, i);
        if (step->kind == STEP_CLAMP || step->kind == STEP_SHIFT ||
            (step->operand && rank_of(step->operand) < 0) ||
            (weak && !(scaled_fill(attention, i) <= EXCLUDING_FILL)))
            return false;
        found |= weak;
    }
    return found && attention->type == DT_FLOAT && attention->n_steps + 2 <= MAX_SCORE_STEPS &&
           sym_equal(operands[QUERY].length, operands[KEY].length) &&
           !operand_is_broadcast(&operands[KEY]) && !operand_is_broadcast(&operands[VALUE]);
}

static Value *emit_full_masks(Match *m, const Attention *attention)
{
    Value *bias = emit_masks(m, attention);
    return emit_expand(m, bias,
                       SHAPE(dim_of(bias, 0), dim_of(bias, 1), attention->operand[QUERY].length,
                             attention->operand[KEY].length));
}

/* The keys whose fill, with the later masks, is not far below every kept key of some row. */
static Value *emit_keys_that_count(Match *m, Value *kept, Value *filled)
{
    enum { KEY_AXIS = 1U << 3, ROW_AXES = KEY_AXIS - 1 };
    Value *best = emit_on_axes(m, OP_ReduceMax, kept, KEY_AXIS, INT_ATTR("keepdims", 1));
    Value *floor = emit_binary(m, OP_Add, best, constant_scalar(m, DT_FLOAT, EXCLUDING_FILL));
    Value *counts = emit(m, OP_Not, IN(emit_binary(m, OP_Less, filled, floor)), NO_ATTRS);
    Value *anywhere = emit_on_axes(m, OP_ReduceMax, emit_cast(m, counts, DT_FLOAT), ROW_AXES,
                                   INT_ATTR("keepdims", 0));
    return emit_on_axes(m, OP_Squeeze, emit(m, OP_NonZero, IN(anywhere), NO_ATTRS), 1, (Attr){0});
}

static Value *emit_picked(Match *m, Value *value, Value *keys, int axis)
{
    return emit(m, OP_Gather, IN(value, keys), ATTRS(INT_ATTR("axis", axis)));
}

static Value *emit_joined(Match *m, Value *first, Value *second, int axis)
{
    return emit(m, OP_Concat, IN(first, second), ATTRS(INT_ATTR("axis", axis)));
}

/* `merged` is K or V as [batch, keys, heads * size]. */
static Operand lengthened(Match *m, const Attention *attention, int which, Value *merged,
                          Value *keys)
{
    Value *stand_ins = emit_picked(m, merged, keys, 1);
    if (which == KEY)
        stand_ins = emit_binary(m, OP_Mul, stand_ins, constant_scalar(m, merged->type, 0));
    return operand_of_merged(m, attention, emit_joined(m, merged, stand_ins, 1),
                             attention->operand[which].size);
}

void add_stand_in_keys(Match *m, Attention *attention)
{
    Trail key_trail = trail_of(attention, &attention->operand[KEY], true);
    Trail value_trail = trail_of(attention, &attention->operand[VALUE], false);
    Provenance key, value;
    if (!needs_stand_ins(attention) || !trail_origin(m, &key_trail, LAYOUT_MERGED, &key) ||
        !trail_origin(m, &value_trail, LAYOUT_MERGED, &value))
        return;
    size_t begun = shared_work_begin(m);
    Value *original = emit_full_masks(m, attention);
    for (int i = 0; i < attention->n_steps; i++) {
        if (is_weak_fill(attention, i))
            attention->steps[i].number = -INFINITY;
    }
    Value *kept = emit_full_masks(m, attention);
    Value *filled = emit(m, OP_Where,
                         IN(emit_binary(m, OP_Less, kept, original), original,
                            constant_scalar(m, DT_FLOAT, -INFINITY)),
                         NO_ATTRS);
    Value *keys = emit_keys_that_count(m, kept, filled);
    shared_work_end(m, begun);
    usual_size_is(dim_of(keys, 0), size_of(m, 0));
    offer_sizes(m, keys);
    attention->operand[KEY] = lengthened(m, attention, KEY, emit_view(m, &key.view), keys);
    attention->operand[VALUE] = lengthened(m, attention, VALUE, emit_view(m, &value.view), keys);
    attention->key_heads = attention->heads;
    begun = shared_work_begin(m);
    replace_masks(m, attention, key.scale,
                  emit_joined(m, kept, emit_picked(m, filled, keys, 3), 3));
    shared_work_end(m, begun);
}
