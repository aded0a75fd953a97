/* The forms that a site of attention can be given. forms.c has their table.
 *
 * standard.c      emits the standard operator, for other runtimes
 * packed.c        emits the forms that take in the projections
 * projection.c    finds those behind Q, K and V
 * grouped_query.c emits GroupQueryAttention, with a way out for the inputs that it cannot take
 * multi_head.c    emits MultiHeadAttention, which is always possible
 * inputs.c        finds the inputs of those operators, and the cache behind them
 * kernels.c       steers a GPU's choice of kernel
 * operator.c      what the fused operators share: attributes and biases */
#ifndef RULES_ATTENTION_EMIT_FORMS_H
#define RULES_ATTENTION_EMIT_FORMS_H

#include "rules/attention/emit/emit.h"

#define N_ATTENTION_FORMS 8

/* Stages nothing. */
typedef bool FormTest(const Match *m, const Attention *attention, const MaskProof *proof);

/* Gives the result as [batch, length, heads * size]; or NULL, and the next form is tried. */
typedef Value *FormEmitter(Match *m, const Attention *attention, const MaskProof *proof);

typedef struct {
    const char *name; /* in the report */
    FormTest *needs;  /* NULL where the emitter finds out */
    FormEmitter *emit;
    Speedup speedup;
} AttentionForm;

/* The form for this attempt, among those that suit the site and pay on the target; or NULL. */
const AttentionForm *choose_form(Match *m, const Attention *attention, const MaskProof *proof);

/* standard.c */
FormTest wants_standard;
FormEmitter emit_standard;

/* packed.c */
FormTest can_interleave;
FormEmitter emit_interleaved, emit_packed;

/* grouped_query.c */
FormTest can_group_queries;
FormEmitter emit_grouped_query;

/* multi_head.c */
FormTest can_fold;
FormEmitter emit_folded_cached, emit_folded, emit_cached, emit_multi_head;

#endif
