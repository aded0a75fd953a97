/* What a product's weights tell of the input that they were trained on. */
#ifndef RULES_PRECISION_UNIT_SCALE_H
#define RULES_PRECISION_UNIT_SCALE_H

#include "rewrite/rule.h"

/* False where they have a scaler folded in: they are all tiny, or those of some channels are, or
 * the bias is there to cancel a large mean. */
bool expects_unit_scale(Match *m, const Node *product);

#endif
