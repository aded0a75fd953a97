/* Statistics of a float32 tensor, each from one pass in constant memory. */
#ifndef IR_SURVEY_H
#define IR_SURVEY_H

#include "ir/tensor.h"

/* The largest absolute value; NaN if there is one. */
float tensor_magnitude(const Tensor *tensor);

#endif
