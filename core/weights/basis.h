/* A change of basis for the channels that a product sums over. Made on both the matrix and the
 * activations, it leaves the product as it was, and both easier to round. */
#ifndef WEIGHTS_BASIS_H
#define WEIGHTS_BASIS_H

#include "weights/tensor.h"

#define MAX_ROTATION 64

/* Each vector of weights w becomes ((w - centre) * factors) R. A zeroed one changes nothing. */
typedef struct {
    const Tensor *centre, *factors; /* in memory, a float32 for each channel; or NULL */
    int rotation;                   /* R mixes this many neighbours: a power of two, or 0 */
} Basis;

/* Of a float32 matrix with its channels along `axis`. Read it into memory aligned for floats. */
const Tensor *basis_apply(const Tensor *matrix, int axis, Basis basis);

/* R: a Hadamard matrix with scrambled signs, orthonormal. It spreads any one channel evenly over
 * its group, and the signs keep a constant vector from gathering in one. */
const Tensor *basis_rotation(TensorPool *pool, int size);

#endif
