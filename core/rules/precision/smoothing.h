/* Moves a norm's outliers from the activations into the weights.
 *
 * A few channels of a trained norm have a gamma several times the usual, and those hold its
 * largest results. They would set the scale for all the others. So they are divided down, and the
 * weights' rows multiplied up to match. This needs no data. */
#ifndef RULES_PRECISION_SMOOTHING_H
#define RULES_PRECISION_SMOOTHING_H

#include "ir/graph.h"

/* A factor for each channel; both NULL where no channel stands out. */
typedef struct {
    const Tensor *of_activations, *of_weights;
} Smoothing;

/* The constant gamma of the norm whose result the product reads, or NULL. */
const Tensor *smoothing_gamma(const Node *product, int64_t channels);

Smoothing smoothing_for(const Tensor *gamma);

#endif
