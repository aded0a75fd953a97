/* A layer that computes in float, from integer weights that the runtime expands when it loads the
 * model. The file shrinks, and the layer runs as it did. */
#ifndef RULES_PRECISION_EXPANDED_H
#define RULES_PRECISION_EXPANDED_H

#include "rules/precision/layers.h"

/* Stages this input of the root. Always true. */
bool expand_on_load(Match *m, const Layer *layer, int input);

#endif
