/* The first convolutions of a network take small differences of large, smooth values, which
 * magnifies their rounding errors. They hold few of the weights, so they stay in float. */
#ifndef RULES_PRECISION_FIRST_LAYERS_H
#define RULES_PRECISION_FIRST_LAYERS_H

#include "rewrite/rule.h"

/* Declines a Conv that reads an input, and one with short sums that follows soon after. */
bool need_later_layer(Match *m, const Node *node);

#endif
