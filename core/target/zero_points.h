/* Up to 1.24 at least, ONNX Runtime's int8 kernel for MatMulNBits is wrong, without an error, where
 * the zero points are a constant of an enclosing graph. The writer puts a constant in the graph
 * that has all its readers, so each graph gets a copy. The blocks stay shared. */
#ifndef TARGET_ZERO_POINTS_H
#define TARGET_ZERO_POINTS_H

#include "ir/graph.h"

/* After the last rule, for which one tensor is one value. */
void zero_points_localize(Model *model);

#endif
