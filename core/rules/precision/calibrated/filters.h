/* The constants of a QLinearConv whose input and result have scales of 1. */
#ifndef RULES_PRECISION_CALIBRATED_FILTERS_H
#define RULES_PRECISION_CALIBRATED_FILTERS_H

#include "rules/precision/calibrated/codes.h"

#define MOST_TERMS 32768 /* which leave half of a 32-bit sum to the bias */

typedef struct {
    const Tensor *weights, *bias; /* float32; the bias may be NULL */
    const Codes *input, *result;
    const float *means; /* of the input's channels */
} FloatFilters;

typedef struct {
    const Tensor *steps, *scales, *bias;
} IntegerFilters;

/* False if a number would not be finite. */
bool quantize_filters(Match *m, const FloatFilters *filters, IntegerFilters *quantized);

#endif
