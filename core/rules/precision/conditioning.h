/* Puts a matrix and its activations into a basis in which both round well. This needs no data.
 *
 * Smoothing. A few channels of a trained norm have a gamma several times the usual, and those hold
 * its largest results. They are divided down, and the weights multiplied up to match.
 *
 * Centring. The vectors of a vocabulary share a large common part, which no prediction depends on
 * but which would take up the steps. It is taken out, and its product added in float.
 *
 * Rotation. A Hadamard transform spreads each outlier, on either side, over a group of channels. */
#ifndef RULES_PRECISION_CONDITIONING_H
#define RULES_PRECISION_CONDITIONING_H

#include "rules/precision/matrices.h"
#include "weights/basis.h"

/* A zeroed one changes nothing. */
typedef struct {
    Basis basis;             /* of the weights */
    const Tensor *smoothing; /* the reciprocals of its factors, for the activations */
} Conditioning;

/* For a float32 matrix. */
Conditioning conditioning_for(const Matrix *matrix, bool rotates);

/* The activations for a product with the conditioned matrix. */
Value *emit_conditioned(Match *m, const Conditioning *conditioning, Value *x, int64_t channels);

/* Adds what centring took out of y, the product of x. */
Value *emit_uncentred(Match *m, const Conditioning *conditioning, Value *x, Value *y);

/* Vectors of the conditioned matrix, as the original had them. */
Value *emit_restored(Match *m, const Conditioning *conditioning, Value *vectors, int64_t channels);

/* A product that stays in float: the lossy rules do not cover its operator. */
Value *emit_float_product(Match *m, Value *x, const Tensor *matrix);

#endif
