/* GroupQueryAttention, whose fast kernels take a causal mask and no other.
 *
 * It also refuses a batch that appends several tokens to a past. Unless the facts rule out both,
 * Ifs give the inputs that it cannot take to the folded form. All layers share the conditions.
 * These stay apart, since the host knows the sizes and the device the mask. */
#include "rewrite/branches.h"
#include "rules/attention/emit/forms.h"
#include "rules/attention/emit/inputs.h"

#define HEAD_SIZE_STEP 8
#define MAX_HEAD_SIZE 256

typedef struct {
    const Attention *attention;
    Value *merged[N_OPERANDS]; /* Q, and the new keys and values */
    Value *past[N_OPERANDS];   /* NULL for none */
    Number scale;              /* of Q and K */
    Value *bias;
    Value *is_not_causal; /* NULL where the mask is proved to be */
    Value *last_keys, *total_length;
    int n_results; /* 3 with the presents */
} GroupedSite;

bool can_group_queries(const Match *m, const void *site)
{
    const ProvedAttention *proved = site;
    const Attention *attention = proved->attention;
    const MaskProof *proof = &proved->proof;
    const Operand *q = &attention->operand[QUERY];
    bool may_be_causal = proof->kind == MASK_CAUSAL || proof->kind == MASK_BIAS ||
                         (proof->kind == MASK_NONE && sym_is(q->length, 1));
    return may_be_causal && has_groups(attention) && q->size % HEAD_SIZE_STEP == 0 &&
           q->size <= MAX_HEAD_SIZE && attention->operand[VALUE].size == q->size &&
           target_can_run(m->target, OP_GroupQueryAttention, attention->type) == TARGET_RUNS;
}

static const Sym *past_length(const Attention *attention)
{
    return sym_sub(attention->operand[KEY].length, attention->operand[QUERY].length);
}

/* Zero just where there is one text, one new token or no past. */
static const Sym *refused_sizes(const Attention *attention)
{
    return sym_mul(
        sym_mul(sym_plus(attention->batch, -1), sym_plus(attention->operand[QUERY].length, -1)),
        past_length(attention));
}

/* Whether the bias touches a key that a causal mask keeps, or lets one through that it drops. */
static Value *emit_is_not_causal(Match *m, const GroupedSite *site)
{
    need_opset(m, 14, "Trilu");
    const Sym *diagonal = past_length(site->attention);
    Value *bias = emit_cast(m, site->bias, DT_FLOAT);
    Value *excess =
        emit(m, OP_Sub, IN(bias, constant_scalar(m, DT_FLOAT, EXCLUDING_BIAS)), NO_ATTRS);
    Value *touched = emit(m, OP_Trilu, IN(emit_unary(m, OP_Abs, bias), emit_size(m, diagonal)),
                          ATTRS(INT_ATTR("upper", 0)));
    Value *let_through =
        emit(m, OP_Trilu, IN(emit_unary(m, OP_Relu, excess), emit_size(m, sym_plus(diagonal, 1))),
             NO_ATTRS);
    Value *faults = emit(m, OP_Add, IN(touched, let_through), NO_ATTRS);
    return emit_cast(m, emit_total(m, OP_ReduceSum, faults), DT_BOOL);
}

static void emit_grouped(Match *m, const void *context, Value *results[])
{
    const GroupedSite *site = context;
    const Attention *attention = site->attention;
    Node *fused =
        emit_fused(m, OP_GroupQueryAttention,
                   IN(site->merged[QUERY], site->merged[KEY], site->merged[VALUE], site->past[KEY],
                      site->past[VALUE], site->last_keys, site->total_length),
                   attention_attrs(m, attention, &(Mask){0}, site->scale,
                                   INT_ATTR("kv_num_heads", attention->key_heads)),
                   1U << GQA_RESULT | 1U << GQA_PRESENT_KEY | 1U << GQA_PRESENT_VALUE);
    if (attr_float(fused, "scale", 0) < 0) /* the fast kernels take the maximum before scaling */
        spoil(m);
    memcpy(results, fused->outputs, (size_t)site->n_results * sizeof *results);
}

/* [batch, heads, length, size], after the past. */
static Value *emit_present(Match *m, const GroupedSite *site, int operand, int64_t heads)
{
    const Operand *q = &site->attention->operand[QUERY];
    Shape split = SHAPE(site->attention->batch, q->length, size_of(m, heads), size_of(m, q->size));
    Value *fresh =
        emit_transpose(m, emit_reshape(m, site->merged[operand], split), 4, (int[]){0, 2, 1, 3});
    return site->past[operand]
               ? emit(m, OP_Concat, IN(site->past[operand], fresh), ATTRS(INT_ATTR("axis", 2)))
               : fresh;
}

/* As an operand that is broadcast over each group of heads. */
static Operand shared_operand(Match *m, const Attention *attention, Value *present)
{
    const Sym *group = size_of(m, attention->heads / attention->key_heads);
    return (Operand){.value = emit_on_axes(m, OP_Unsqueeze, present, 1U << 2, (Attr){0}),
                     .perm = {0, 1, 2, 3, 4},
                     .lead = SHAPE(attention->batch, dim_of(present, 1), group),
                     .length = dim_of(present, 2),
                     .size = attention->operand[KEY].size};
}

/* Describes the site anew, from what was emitted before the If. */
static void emit_fallback(Match *m, const void *context, Value *results[])
{
    const GroupedSite *site = context;
    Attention plain = *site->attention;
    Value *presents[N_OPERANDS];
    for (int i = 0; i < N_OPERANDS; i++) {
        offer_sizes(m, site->merged[i]);
        offer_sizes(m, site->past[i]);
        presents[i] = emit_present(m, site, i, i == QUERY ? plain.heads : plain.key_heads);
    }
    offer_sizes(m, site->bias);
    Operand *q = &plain.operand[QUERY];
    *q = (Operand){presents[QUERY],
                   {0, 1, 2, 3},
                   SHAPE(plain.batch, size_of(m, plain.heads)),
                   q->length,
                   .size = q->size};
    for (int i = KEY; i <= VALUE; i++)
        plain.operand[i] = shared_operand(m, &plain, presents[i]);

    Shape frame = SHAPE(plain.batch, size_of(m, plain.heads), q->length, plain.operand[KEY].length);
    plain.steps[0] = (Step){STEP_SCALE, m->root, .frame = frame,
                            .number = attention_scale(m, site->attention, site->scale)};
    plain.steps[1] = (Step){STEP_ADD, m->root, site->bias, .frame = frame};
    plain.n_steps = 2;
    plain.zeroes_dead_rows = plain.restores_nan = false;
    presents[QUERY] = emit_folded(m, &plain, &(MaskProof){.kind = MASK_BIAS});
    if (!presents[QUERY])
        spoil(m);
    memcpy(results, presents, (size_t)site->n_results * sizeof *results);
}

static void emit_by_mask(Match *m, const void *context, Value *results[])
{
    const GroupedSite *site = context;
    if (site->is_not_causal)
        emit_if(m, site->is_not_causal,
                (Branches){emit_fallback, emit_grouped, site, site->n_results}, results);
    else
        emit_grouped(m, site, results);
}

static void emit_by_sizes(Match *m, const GroupedSite *site, Value *results[])
{
    const Sym *refused = refused_sizes(site->attention);
    if (sym_is(refused, 0))
        emit_by_mask(m, site, results);
    else
        emit_if(m, emit_cast(m, emit_size(m, refused), DT_BOOL),
                (Branches){emit_fallback, emit_by_mask, site, site->n_results}, results);
}

/* The operator appends one key for each query. */
static bool find_site(Match *m, const Attention *attention, Attention *keys,
                      Input inputs[N_OPERANDS], GroupedSite *site)
{
    *site = (GroupedSite){attention, .scale = emit_key_heads(m, attention, keys)};
    for (int i = 0; i < N_OPERANDS; i++) {
        if (!input_locate(m, i == QUERY ? attention : keys, i, &inputs[i]))
            return false;
    }
    site->n_results = inputs_take_cache(m, inputs) ? N_OPERANDS : 1;
    if (!sym_equal(inputs[KEY].trail.operand.length, attention->operand[QUERY].length))
        return false;
    for (int i = 0; i < N_OPERANDS; i++) {
        site->merged[i] = input_emit(m, &inputs[i]);
        site->past[i] = inputs[i].past;
        site->scale *= inputs[i].origin.scale;
    }
    const Sym *length = attention->operand[KEY].length;
    site->total_length = emit_cast(m, emit_size(m, length), DT_INT32);
    site->last_keys = emit_expand(m, emit_cast(m, emit_size(m, sym_plus(length, -1)), DT_INT32),
                                  SHAPE(attention->batch));
    return true;
}

Value *emit_grouped_query(Match *m, const Attention *attention, const MaskProof *proof)
{
    Attention keys;
    Input inputs[N_OPERANDS];
    GroupedSite site;
    Mask mask;
    if (!find_site(m, attention, &keys, inputs, &site))
        return NULL;
    bool always_runs = proof->kind != MASK_BIAS && sym_is(refused_sizes(attention), 0);
    if (!mask_emit(m, attention, always_runs ? proof : &(MaskProof){.kind = MASK_BIAS}, &mask))
        return NULL;
    if (!always_runs && !(mask.bias && static_dim(mask.bias, 1) == 1))
        return NULL; /* a term for each head is never a causal mask */
    site.bias = mask.bias;
    site.is_not_causal = proof->kind == MASK_BIAS ? emit_is_not_causal(m, &site) : NULL;
    site.merged[QUERY] = emit_row_factors(m, attention, site.merged[QUERY], mask.live_query);

    Value *results[N_OPERANDS];
    emit_by_sizes(m, &site, results);
    for (int i = KEY; i < site.n_results; i++)
        replace(m, inputs[i].present, results[i]);
    return emit_row_factors(m, attention, results[0], mask.live_result);
}
