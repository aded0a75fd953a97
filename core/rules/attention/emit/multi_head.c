/* MultiHeadAttention, with the projections' biases and the key/value cache folded in where legal.
 *
 * The operator has no groups of heads. But the query heads that share a key head can be taken for
 * one head with that many times the rows, so that keys and values are never repeated. */
#include "rules/attention/emit/forms.h"
#include "rules/attention/emit/inputs.h"
#include "rules/attention/emit/kernels.h"

typedef struct {
    const Attention *attention;
    Attention keys; /* the site as the kernel sees its keys and values */
    int64_t group;  /* query heads for each of its heads */
} GroupedHeads;

/* [batch, length, heads * size] becomes [batch, group * length, key heads * size]. */
static Value *fold_queries(Match *m, const GroupedHeads *site, Value *merged)
{
    if (site->group == 1)
        return merged;
    const Operand *q = &site->attention->operand[QUERY];
    const Sym *batch = site->attention->batch;
    Value *split = emit_reshape(m, merged,
                                SHAPE(batch, q->length, size_of(m, site->keys.heads),
                                      size_of(m, site->group), size_of(m, q->size)));
    return emit_reshape(
        m, emit_transpose(m, split, 5, (int[]){0, 3, 1, 2, 4}),
        SHAPE(batch, sym_times(q->length, site->group), size_of(m, site->keys.heads * q->size)));
}

static Value *unfold_result(Match *m, const GroupedHeads *site, Value *folded)
{
    if (site->group == 1)
        return folded;
    const Attention *attention = site->attention;
    const Sym *length = attention->operand[QUERY].length;
    int64_t size = attention->operand[VALUE].size;
    Value *split = emit_reshape(m, folded,
                                SHAPE(attention->batch, size_of(m, site->group), length,
                                      size_of(m, site->keys.heads), size_of(m, size)));
    return emit_reshape(m, emit_transpose(m, split, 5, (int[]){0, 2, 3, 1, 4}),
                        SHAPE(attention->batch, length, size_of(m, attention->heads * size)));
}

static Value *fold_bias(Match *m, const GroupedHeads *site, Value *bias)
{
    if (site->group == 1 || !bias)
        return bias;
    Shape shape = shape_of(bias);
    int64_t heads = static_dim(bias, 1) == 1 ? 1 : site->keys.heads;
    shape.dim[1] = size_of(m, heads * site->group);
    return emit_reshape(
        m, emit_expand(m, bias, shape),
        SHAPE(shape.dim[0], size_of(m, heads), sym_times(shape.dim[2], site->group), shape.dim[3]));
}

static bool has_one_key_per_query(const GroupedHeads *site, const Input *key)
{
    return site->group == 1 &&
           sym_equal(key->trail.operand.length, site->attention->operand[QUERY].length);
}

static bool take_cache(const Match *m, const GroupedHeads *site, Input inputs[N_OPERANDS])
{
    const Provider *provider = m->target->provider;
    if (!inputs_take_cache(m, inputs))
        return false;
    if (!inputs[KEY].past)
        return !provider->presents_need_past;
    return !provider->appends_one_key_per_query || has_one_key_per_query(site, &inputs[KEY]);
}

/* Gives the factor that it moved. Without a mask, the rows of the queries have no other. */
static Number move_scale_to_queries(Match *m, const Attention *attention, Mask *mask, Number scale)
{
    Number factor = scale_for_queries(m, attention, mask, scale);
    if (factor != 1)
        mask->live_query = constant(
            m, tensor_filled(m, (TensorType){attention->type, 4, (int64_t[]){1, 1, 1, 1}}, factor));
    return factor;
}

static Value *emit_form(Match *m, const Attention *attention, MaskProof proof, bool takes_cache)
{
    GroupedHeads site = {attention, .group = attention->heads / attention->key_heads};
    Number scale = emit_key_heads(m, attention, &site.keys);
    Input inputs[N_OPERANDS], *key = &inputs[KEY], *value = &inputs[VALUE];
    Value *operands[N_OPERANDS];
    Mask mask;
    for (int i = 0; i < N_OPERANDS; i++) {
        if (!input_locate(m, i == QUERY ? attention : &site.keys, i, &inputs[i]))
            return NULL;
    }
    if (takes_cache && !take_cache(m, &site, inputs))
        return NULL;
    bool heads_first = inputs_take_heads_first(m, inputs);
    /* Only then do the providers agree on `unidirectional`. */
    if (proof.kind == MASK_CAUSAL && (heads_first || !has_one_key_per_query(&site, key)))
        proof.kind = MASK_BIAS;
    if (!mask_emit(m, attention, &proof, &mask))
        return NULL;
    size_t begun = shared_work_begin(m);
    mask.bias = fold_bias(m, &site, mask.bias);
    shared_work_end(m, begun);
    /* Spare queries would each append a key. */
    if (key->past && needs_spare_queries(m, attention, mask.bias))
        return NULL;
    scale *= inputs[QUERY].origin.scale * key->origin.scale;
    scale /= move_scale_to_queries(m, attention, &mask, attention_scale(m, attention, scale));

    Value *biases = site.group == 1 && (m->forced || kernel_pays(m->target, KERNEL_LATE_BIAS))
                        ? inputs_take_biases(m, attention, inputs, &mask)
                        : NULL;
    for (int i = 0; i < N_OPERANDS; i++)
        operands[i] = input_emit(m, &inputs[i]);
    operands[QUERY] =
        fold_queries(m, &site, emit_row_factors(m, attention, operands[QUERY], mask.live_query));
    Value *spare = add_spare_queries(m, attention, &operands[QUERY], &mask.bias);
    Node *fused =
        emit_fused(m, OP_MultiHeadAttention,
                   IN(operands[QUERY], operands[KEY], operands[VALUE], biases, mask.padding,
                      mask.bias, key->past, value->past),
                   attention_attrs(m, &site.keys, &mask, scale, (Attr){0}), key->present ? 7 : 1);
    if (key->present) {
        replace(m, key->present, fused->outputs[MHA_PRESENT_KEY]);
        replace(m, value->present, fused->outputs[MHA_PRESENT_VALUE]);
    }
    Value *result = drop_spare_queries(m, fused->outputs[0], spare);
    return emit_row_factors(m, attention, unfold_result(m, &site, result), mask.live_result);
}

/* The site with its keys and values repeated as the original has them. */
static Attention without_groups(Attention attention)
{
    attention.key_heads = attention.heads;
    return attention;
}

bool can_fold(const Match *m, const void *site)
{
    (void)m;
    const ProvedAttention *proved = site;
    return has_groups(proved->attention);
}

Value *emit_folded_cached(Match *m, const Attention *attention, const MaskProof *proof)
{
    return emit_form(m, attention, *proof, true);
}

Value *emit_folded(Match *m, const Attention *attention, const MaskProof *proof)
{
    return emit_form(m, attention, *proof, false);
}

Value *emit_cached(Match *m, const Attention *attention, const MaskProof *proof)
{
    Attention repeated = without_groups(*attention);
    return emit_form(m, &repeated, *proof, true);
}

Value *emit_multi_head(Match *m, const Attention *attention, const MaskProof *proof)
{
    Attention repeated = without_groups(*attention);
    return emit_form(m, &repeated, *proof, false);
}
