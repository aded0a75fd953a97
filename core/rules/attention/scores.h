/* The walks from a Softmax back to the scores' product and on to the values' product. */
#ifndef RULES_ATTENTION_SCORES_H
#define RULES_ATTENTION_SCORES_H

#include "rules/attention/attention.h"

/* Each returns the product, or NULL; `obstacle` is then the node that it could not get past. */
Node *walk_to_scores(const Node *softmax, Attention *attention, const Node **obstacle);
Node *walk_to_values(Node *softmax, Attention *attention, Value **probabilities,
                     const Node **obstacle);

/* Whether a product of two computed tensors lies a few steps before or after the Softmax. */
bool looks_like_attention(const Node *softmax);

#endif
