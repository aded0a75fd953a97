/* The If that `idle-mask` makes of a masked MultiHeadAttention, and the way back. */
#ifndef RULES_ATTENTION_IDLE_MASK_H
#define RULES_ATTENTION_IDLE_MASK_H

#include "rewrite/rule.h"

bool can_branch_on_mask(const Node *node);

/* `for_any_padding` as in per_text.h. */
Value *emit_mask_branches(Match *m, const Node *node, bool for_any_padding);

/* unbranch.c: puts the attention back in place of each such If, where other rules can see it. */
void unbranch_attention(Model *model, const Target *target);

#endif
