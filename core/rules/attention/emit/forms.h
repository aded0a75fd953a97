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

#include "rewrite/forms.h"
#include "rules/attention/emit/emit.h"

#define N_ATTENTION_FORMS 8

/* The site that the forms and their tests are given. */
typedef struct {
    const Attention *attention;
    MaskProof proof;
} ProvedAttention;

extern const Form attention_forms[N_ATTENTION_FORMS];

/* Gives the result as [batch, length, heads * size]; or NULL, where the form does not fit. */
typedef Value *AttentionEmitter(Match *m, const Attention *attention, const MaskProof *proof);

/* standard.c */
FormTest wants_standard;
AttentionEmitter emit_standard;

/* packed.c */
FormTest can_interleave;
AttentionEmitter emit_interleaved, emit_packed;

/* grouped_query.c */
FormTest can_group_queries;
AttentionEmitter emit_grouped_query;

/* multi_head.c */
FormTest can_fold;
AttentionEmitter emit_folded_cached, emit_folded, emit_cached, emit_multi_head;

#endif
