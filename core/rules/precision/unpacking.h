/* Takes com.microsoft's Attention apart, into a product and MultiHeadAttention. */
#ifndef RULES_PRECISION_UNPACKING_H
#define RULES_PRECISION_UNPACKING_H

#include "rewrite/rule.h"

/* With a bias, and with no cache, rotary positions or mask of lengths. */
bool is_plain_attention(const Node *attention);

/* The widths of Q, K and V; false if the weights' columns do not divide into them. */
bool attention_widths(const Node *attention, Ints *widths);

typedef struct {
    Value *at[3];
} Thirds;

/* Q, K and V from the product with all the weights. */
Thirds emit_thirds(Match *m, Value *joint, const Ints *widths);

/* With the root's attributes and key padding. */
Value *emit_unpacked(Match *m, Thirds parts, Value *bias, Value *score_bias);

#endif
