/* Tells the user where a lower precision would pay. */
#ifndef RULES_PRECISION_HINT_H
#define RULES_PRECISION_HINT_H

#include "rewrite/outcome.h"

/* For a model that has been rewritten. */
void hint_at_int8(const Model *model, const Target *target, Outcome *outcome);

#endif
