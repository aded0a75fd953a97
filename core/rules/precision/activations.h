/* Quantizing activations to uint8 at run time. */
#ifndef RULES_PRECISION_ACTIVATIONS_H
#define RULES_PRECISION_ACTIVATIONS_H

#include "rewrite/rule.h"

typedef struct {
    Value *bytes, *scale, *zero_point;
} Activations;

/* One scale for the whole tensor. Products that read the same value share the work. */
Activations quantize_whole(Match *m, Value *x);

/* A scale for each row of `width` elements, so that one token's outliers do not blur the others.
 * The rank of x is at least 2. */
Activations quantize_rows(Match *m, Value *x, int64_t width);

#endif
