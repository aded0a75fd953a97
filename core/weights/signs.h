/* Tensors of int8. */
#ifndef WEIGHTS_SIGNS_H
#define WEIGHTS_SIGNS_H

#include "weights/tensor.h"

/* The same numbers plus 128, as uint8. */
const Tensor *tensor_unsigned(const Tensor *tensor);

/* The largest absolute value. */
int tensor_largest_byte(const Tensor *tensor);

#endif
