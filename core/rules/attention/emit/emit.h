/* From an Attention that read/ has found to the nodes that replace it.
 *
 * restate.c    turns masks and operands to the usual layout
 * stand_ins.c  adds keys for a weak fill beside another mask
 * sink_key.c   adds one for a sink
 * groups.c     finds keys and values that several heads share
 * bias.c       emits the masks as one tensor where nothing simpler is proved
 * forms.h      lists the forms that a site can be given, and the files that emit them */
#ifndef RULES_ATTENTION_EMIT_EMIT_H
#define RULES_ATTENTION_EMIT_EMIT_H

#include "rules/attention/read/attention.h"

/* The rest of the rule needs the site restated, which may stage nodes. */
bool attention_restate(Match *m, Attention *attention);

/* Where the site needs them, replaces K, V and the masks, which are then one bias. */
void add_stand_in_keys(Match *m, Attention *attention);

/* The same for the sink of a site that has one; or declines. */
bool add_sink_key(Match *m, Attention *attention);

/* Leaves the steps that scale, and after them one more such and one sum. */
void replace_masks(Match *m, Attention *attention, Number key_scale, Value *bias);

/* `merged` is [batch, length, heads * size]. */
Operand operand_of_merged(Match *m, const Attention *attention, Value *merged, int64_t size);

/* groups.c */

int64_t count_key_heads(const Match *m, const Attention *attention);
bool has_groups(const Attention *attention);

/* Describes the site's keys and values before they are repeated, as those of a site with only the
 * key heads. Gives the factor by which the keys were scaled after that. */
Number emit_key_heads(Match *m, const Attention *attention, Attention *keys);

/* bias.c */

typedef struct {
    bool causal;
    Value *padding; /* int32 [batch, keys] */
    Number filter;
    Value *bias;       /* [batch or 1, heads or 1, length, keys] */
    Value *live_query; /* factors of 1 and 0 for the rows of Q, and for those of the result */
    Value *live_result;
} Mask;

/* Brings a term from its step's frame to [batch or 1, heads or 1, length or 1, keys or 1]. */
Value *emit_conformed(Match *m, const Attention *attention, Value *term, const Shape *frame);

/* What the steps add to a score, with each fill in the score's place; NULL for nothing. Each of its
 * four axes may be 1. */
Value *emit_masks(Match *m, const Attention *attention);

bool mask_emit(Match *m, const Attention *attention, const MaskProof *proof, Mask *mask);

/* Multiplies the rows of a merged tensor by `live`, which may be NULL. */
Value *emit_row_factors(Match *m, const Attention *attention, Value *merged, Value *live);

/* operator.c: what the fused operators have in common. */

/* The steps' scales times that of the operands. */
Number attention_scale(Match *m, const Attention *attention, Number operand_scale);

Attrs attention_attrs(Match *m, const Attention *attention, const Mask *mask, Number operand_scale,
                      Attr extra);

/* The biases of Q, K and V as one vector, with zeros for those that are NULL. */
Value *join_biases(Match *m, const Attention *attention, const Tensor *const biases[N_OPERANDS]);

#endif
