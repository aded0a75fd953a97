/* Attention in float16 under a bias that float16 cannot hold.
 *
 * Such a bias is a mask. Less its row's largest element and clamped, it fits, and leaves the
 * Softmax as it was. But where all of a query's keys are masked, the original's fill swallows the
 * scores, and this one would not. So those queries are set to 0, which makes their scores 0 too. */
#ifndef RULES_PRECISION_HALF_ATTENTION_H
#define RULES_PRECISION_HALF_ATTENTION_H

#include "rewrite/rule.h"

/* Declines where the root shows more of its scores than their Softmax, or hides keys by length. */
bool need_half_attention(Match *m);

/* The root in float16. All of `inputs` are narrowed, except for the bias on the scores. */
const Node *emit_half_attention(Match *m, Value **inputs);

#endif
