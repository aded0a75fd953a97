/* Keeps a matrix's few longest rows in float32, as a product of their own.
 *
 * A trained network has a handful of neurons that fire hugely on a few tokens, and their rows are
 * many times as long as the rest. In int8 those rows would set the scale of nearly every column,
 * and the spikes that of the activations. */
#ifndef RULES_PRECISION_LONG_ROWS_H
#define RULES_PRECISION_LONG_ROWS_H

#include "ir/quantize.h"
#include "rewrite/rule.h"

#define MIN_QUANTIZED_ROWS 16 /* a product with fewer gains nothing, so the long rows are fewer */

/* All NULL where no row stands out. */
typedef struct {
    const Tensor *indices, *rows;
    const Tensor *rest; /* the matrix with zeros in their place */
} LongRows;

LongRows long_rows_of(const Tensor *matrix, const Calibration *calibration);

/* The activations for each of the two products. */
typedef struct {
    Value *rest, *apart;
    bool rest_spikes; /* the long rows' channels could not be muted in it */
} Channels;

Channels long_rows_split(Match *m, const LongRows *apart, Value *x);

/* Whether x is like what that gives for the long rows, whose product must then stay as it is. */
bool long_rows_read(const Value *x);

#endif
