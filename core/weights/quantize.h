/* Symmetric int8 weights. The channels of a float32 matrix run along `axis`, and each vector of
 * them has a scale. */
#ifndef WEIGHTS_QUANTIZE_H
#define WEIGHTS_QUANTIZE_H

#include "weights/tensor.h"

/* Reads the matrix, whose weights are finite, once.
 *
 * Without VNNI, x86 adds the uint8 x int8 products of channels 2k and 2k + 1 in 16 bits, and
 * saturates. So with `paired` a scale also keeps the sum of each such pair within 128, where 255
 * times it still fits. That leaves more steps than halving every weight's range, the usual cure. */
const Tensor *quantize_scales(const Tensor *matrix, int axis, bool paired);

/* Each weight over its scale, rounded to nearest with ties to even. */
const Tensor *quantize_matrix(const Tensor *matrix, int axis, const Tensor *scales);

/* The same in int16, for a vector in each row, and in steps that are FINE_STEPS times smaller. */
#define FINE_STEPS 256
const Tensor *quantize_finely(const Tensor *matrix, const Tensor *scales);

#endif
