/* Linear combinations of a filter's taps, as the fast forms of a convolution need them. */
#ifndef WEIGHTS_MIX_H
#define WEIGHTS_MIX_H

#include "weights/tensor.h"

#define MAX_MIXED_TAPS 32

/* `filters` is float32 [A, B, taps...], and `matrix` float64 [planes, taps]. The result is float32
 * [planes, A, B]: each plane weighs every filter's taps by one row of the matrix. */
const Tensor *tensor_mix_taps(const Tensor *filters, const Tensor *matrix);

#endif
