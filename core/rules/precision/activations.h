/* Quantizing activations to uint8 at run time. Products that read the same value share the work. */
#ifndef RULES_PRECISION_ACTIVATIONS_H
#define RULES_PRECISION_ACTIVATIONS_H

#include "rewrite/rule.h"

/* An activation is (byte - zero_point) * scale * step. */
typedef struct {
    Value *bytes, *scale, *zero_point;
    float step; /* for the weights' scales to take in, which saves a node */
} Activations;

/* Whether x has no negative element, and so gets all 255 steps. */
bool is_rectified(const Value *x);

/* A scale for each row, so that no row's result depends on another's. */
Activations quantize_rows(Match *m, Value *x);

/* A scale for each index of the first axis, of a value whose rank is known. */
Activations quantize_images(Match *m, Value *x);

#endif
