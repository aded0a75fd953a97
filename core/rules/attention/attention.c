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

/* Back to the layout of the original's result, whose own Transposes then cancel this one. */
static bool replace_result(Match *m, const Attention *attention, Value *merged)
{
    const Operand *q = &attention->operand[QUERY], *v = &attention->operand[VALUE];
    View view;
    bool composed =
        view_start(m->model->symbols, emit_cast(m, merged, attention->result->type), &view);
    view_reshape(&view, SHAPE(attention->batch, q->length, size_of(m, attention->heads),
                              size_of(m, v->size)));
    composed = composed && view_transpose(&view, (int[]){0, 2, 1, 3});
    view_reshape(&view, attention->result_frame);
    if (!composed || !view_transpose(&view, attention->result_perm))
        return decline(m, WHY_SHAPE, "the fused result cannot be laid out as %s",
                       shape_format(m->job, &attention->result->shape));
    return replace(m, attention->result, emit_view(m, &view));
}

static bool rewrite(Match *m)
{
    Attention attention;
    if (!attention_recognize(m, m->root, &attention))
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
    if (proof.kind == MASK_BIAS)
        add_stand_in_keys(m, &attention);
    const AttentionForm *form = choose_form(m, &attention, &proof);
    if (!form)
        return false;
    note(m, (Note){"form", form->name, 0});
    Value *merged = form->emit(m, &attention, &proof);
    return merged && replace_result(m, &attention, merged);
}

const Rule rule_attention = {
    .name = "attention",
    .summary = "Fuses scaled dot-product attention with its masks, projections and cache",
    .stage = STAGE_ATTENTION,
    .starts = {OP_Softmax},
    .fallbacks = N_ATTENTION_FORMS - 1,
    .rewrite = rewrite,
};
