/* ONNX's own Attention, in the form that most runtimes read: on [batch, heads, length, size], and
 * with the cache left outside. */
#include <math.h>

#include "rules/attention/emit/forms.h"
#include "rules/attention/emit/inputs.h"

/* Before it, ONNX Runtime takes a mask for each head only where each head has its own keys. */
#define SINCE_GROUPS_WITH_MASKS RELEASE(1, 25, 0)

bool wants_standard(const Match *m, const void *site)
{
    (void)site;
    return m->target->provider->is_standard;
}

static Value *emit_heads_first(Match *m, const Input *input)
{
    const Attention *attention = input->trail.attention;
    const Operand *operand = &input->trail.operand;
    View merged = input->origin.view;
    view_reshape(&merged, SHAPE(attention->batch, operand->length, size_of(m, attention->heads),
                                size_of(m, operand->size)));
    if (!view_transpose(&merged, (int[]){0, 2, 1, 3}))
        spoil(m);
    return emit_cast(m, emit_view(m, &merged), attention->type);
}

static Value *emit_merged(Match *m, const Attention *attention, Value *heads_first)
{
    return emit_reshape(m, emit_transpose(m, heads_first, 4, (int[]){0, 2, 1, 3}),
                        SHAPE(attention->batch, attention->operand[QUERY].length,
                              size_of(m, attention->heads * attention->operand[VALUE].size)));
}

static Value *times(Match *m, Value *value, Value *factor)
{
    return factor ? emit(m, OP_Mul, IN(value, factor), NO_ATTRS) : value;
}

Value *emit_standard(Match *m, const Attention *attention, const MaskProof *proof)
{
    Attention site = *attention, keys;
    MaskProof kind = *proof;
    Mask mask;
    /* Without a past, is_causal counts from the first key and not from the last. */
    if (kind.kind == MASK_CAUSAL &&
        !sym_equal(site.operand[QUERY].length, site.operand[KEY].length))
        kind.kind = MASK_BIAS;
    if (!mask_emit(m, attention, &kind, &mask))
        return NULL;
    if (mask.bias && static_dim(mask.bias, 1) != 1 && m->target->runtime < SINCE_GROUPS_WITH_MASKS)
        site.key_heads = site.heads;

    Number scale = emit_key_heads(m, &site, &keys);
    Value *operands[N_OPERANDS];
    for (int i = 0; i < N_OPERANDS; i++) {
        Input input;
        if (!input_locate(m, i == QUERY ? &site : &keys, i, &input))
            return NULL;
        operands[i] = emit_heads_first(m, &input);
        scale *= input.origin.scale;
    }
    /* The definition takes the root of the scale. */
    scale = attention_scale(m, attention, scale);
    Value *sign = scale < 0 ? constant_scalar(m, attention->type, -1) : NULL;
    Value *query = times(m, times(m, operands[QUERY], mask.live_query), sign);
    Node *fused = emit_fused(
        m, OP_Attention, IN(query, operands[KEY], operands[VALUE], mask.bias),
        ATTRS(FLOAT_ATTR("scale", fabsl(scale)), ATTR_IF(mask.causal, INT_ATTR("is_causal", 1))),
        1);
    return emit_merged(m, attention, times(m, fused->outputs[0], mask.live_result));
}
