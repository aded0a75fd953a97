/* softmax(scale * Q K' + bias) V, however it is spelled  =>  Attention or MultiHeadAttention.
 * read/attention.h and emit/emit.h are the maps of how. */
#include "rules/attention/emit/forms.h"
#include "rules/rules.h"

static void claim_interior(Match *m, const Attention *attention)
{
    for (int i = 0; i < attention->n_interior; i++)
        claim(m, attention->interior[i]);
    for (int i = 0; i < attention->n_steps; i++) {
        claim(m, attention->steps[i].node);
        if (attention->steps[i].kind == STEP_SHIFT)
            claim(m, attention->steps[i].operand->producer);
    }
    m->shared_hint =
        "export without output_attentions: the fused operators keep no scores or probabilities";
}

static const char *const mask_kinds[] = {[MASK_NONE] = "unmasked",
                                         [MASK_CAUSAL] = "causal",
                                         [MASK_PADDING] = "padded",
                                         [MASK_BIAS] = "biased"};

static bool rewrite(Match *m)
{
    Attention attention;
    if (!attention_recognize_any(m, m->root, &attention))
        return false;
    claim_interior(m, &attention);
    if (!attention_restate(m, &attention))
        return false;
    for (int i = 0; i < N_OPERANDS; i++)
        offer_sizes(m, attention.operand[i].value);
    note(m, (Note){"heads", .number = attention.heads});
    attention.key_heads = count_key_heads(m, &attention);
    if (has_groups(&attention))
        note(m, (Note){"key_heads", .number = attention.key_heads});
    note(m, (Note){"head_size", .number = attention.operand[QUERY].size});
    MaskProof proof = mask_prove(m, &attention);
    if (!need_same_nans(m, &attention, &proof))
        return false;
    if (attention.sink.operand) {
        proof = (MaskProof){.kind = MASK_BIAS};
        if (!add_sink_key(m, &attention))
            return false;
    } else if (proof.kind == MASK_BIAS) {
        add_stand_in_keys(m, &attention);
    }
    Inputs operands = IN(attention.operand[QUERY].value, attention.operand[KEY].value);
    return take_form(m, (FormChoice){&(ProvedAttention){&attention, proof}, operands,
                                     .variant = mask_kinds[proof.kind]});
}

const Rule rule_attention = {
    .name = "attention",
    .summary = "Fuses scaled dot-product attention with its masks, projections and KV cache",
    .stage = STAGE_ATTENTION,
    .starts = {OP_Softmax},
    .rewrite = rewrite,
    FORMS(attention_forms),
};
