/* A sink is one more key, with zeros for its key and its value, and its score for a bias. */
#include "rewrite/forms.h"
#include "rules/attention/emit/emit.h"
#include "rules/attention/read/scores.h"

/* The sink is never masked, so a key that a fill excludes gets no weight whether the fill is added
 * to its score or replaces it. */
static bool need_excluding_masks(Match *m, const Attention *attention)
{
    bool filled = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        bool adds = step->kind == STEP_ADD || step->kind == STEP_SUBTRACT;
        bool fills = step->kind == STEP_FILL;
        if (step->kind == STEP_CLAMP || step->kind == STEP_SHIFT || (adds && filled) ||
            (fills && !excludes_key(attention, scaled_fill(attention, i))))
            return decline(m, WHY_INEXACT,
                           "with an attention sink, '%.200s' is not an additive bias of the scores",
                           node_label(step->node));
        if ((adds || fills) && !need_rank(m, step->operand))
            return false;
        filled |= fills;
    }
    return true;
}

static Value *emit_bias_with_sink(Match *m, const Attention *attention)
{
    const Step *step = &attention->sink;
    Value *sink =
        emit_cast(m, emit_conformed(m, attention, step->operand, &step->frame), attention->type);
    size_t begun = shared_work_begin(m);
    Value *masks = emit_masks(m, attention);
    shared_work_end(m, begun);
    masks = masks
                ? masks
                : constant(m, tensor_filled(
                                  m, (TensorType){attention->type, 4, (int64_t[]){1, 1, 1, 1}}, 0));
    bool by_batch = static_dim(masks, 0) != 1 || static_dim(sink, 0) != 1;
    Shape shape = SHAPE(by_batch ? attention->batch : size_of(m, 1), size_of(m, attention->heads),
                        attention->operand[QUERY].length, attention->operand[KEY].length);
    masks = emit_expand(m, masks, shape);
    shape.dim[3] = size_of(m, 1);
    return emit(m, OP_Concat, IN(masks, emit_expand(m, sink, shape)), ATTRS(INT_ATTR("axis", 3)));
}

static Operand with_zero_row(Match *m, const Attention *attention, int which, const View *merged)
{
    Value *pads = constant_ints(m, 6, (int64_t[]){0, 0, 0, 0, 1, 0});
    return operand_of_merged(m, attention, emit_binary(m, OP_Pad, emit_view(m, merged), pads),
                             attention->operand[which].size);
}

bool add_sink_key(Match *m, Attention *attention)
{
    Trail key_trail = trail_of(attention, &attention->operand[KEY], true);
    Trail value_trail = trail_of(attention, &attention->operand[VALUE], false);
    Provenance key, value;
    if (!need_excluding_masks(m, attention))
        return false;
    if (attention->n_steps + 2 > MAX_SCORE_STEPS || attention->type == DT_BFLOAT16 ||
        operand_is_broadcast(&attention->operand[KEY]) ||
        operand_is_broadcast(&attention->operand[VALUE]) ||
        !trail_origin(m, &key_trail, LAYOUT_MERGED, &key) ||
        !trail_origin(m, &value_trail, LAYOUT_MERGED, &value))
        return decline(m, WHY_SHAPE, "its attention sink cannot be added to these keys and values");
    need_opset(m, 11, "a Pad with an input of pads");
    note(m, (Note){"sink", "key", 0});
    Value *bias = emit_bias_with_sink(m, attention);
    attention->operand[KEY] = with_zero_row(m, attention, KEY, &key.view);
    attention->operand[VALUE] = with_zero_row(m, attention, VALUE, &value.view);
    attention->key_heads = attention->heads;
    offer_sizes(m, bias);
    replace_masks(m, attention, key.scale, bias);
    return true;
}
