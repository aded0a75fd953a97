/* Masked MultiHeadAttention as a Scan over the texts, each with its unmasked keys alone.
 *
 * That spares the scores of the padding, and takes the tiled kernel. On Intel processors it spares
 * more: the exponential of a masked score is subnormal on the way, and many times as slow. */
#ifndef RULES_ATTENTION_EMIT_PER_TEXT_H
#define RULES_ATTENTION_EMIT_PER_TEXT_H

#include "rewrite/rule.h"

/* `mask` is the node's key padding of [B, T], or what its bias repeats: [B, 1, 1, T]. */
bool can_run_per_text(const Node *attention, const Value *mask);

/* One bool: whether the Scan gives the node's result on this mask, and is faster. With
 * `for_any_padding` it need not be. */
Value *emit_suits_per_text(Match *m, Value *mask, bool for_any_padding);

Value *emit_per_text(Match *m, const Node *attention, Value *mask);

#endif
