/* Keeps a matrix's few longest rows in float32, as a product of their own.
 *
 * A trained network has a handful of neurons that fire hugely on a few tokens, and their rows are
 * many times as long as the rest. In int8 those rows would set the scale of nearly every column,
 * and the spikes that of the activations. */
#ifndef RULES_PRECISION_LONG_ROWS_H
#define RULES_PRECISION_LONG_ROWS_H

#include "rules/precision/matrices.h"

/* All NULL where no row stands out. */
typedef struct {
    const Tensor *indices, *rows;
    const Tensor *factors; /* 0 for them, and 1 for the other rows */
} LongRows;

LongRows long_rows_of(const Matrix *matrix);

/* The activations for each of the two products. */
typedef struct {
    Value *rest, *apart;
} Channels;

Channels long_rows_split(Match *m, const LongRows *apart, Value *x);

#endif
