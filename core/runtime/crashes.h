/* ONNX Runtime 1.32's CPU provider crashes on loading some float16 products of a Transpose, in its
 * MatmulTransposeFusion. No rewrite may make one of a model that loads. */
#ifndef RUNTIME_CRASHES_H
#define RUNTIME_CRASHES_H

#include "ir/graph.h"

/* Whether it would crash with this operand in that place. */
bool crashes_on(const Use *use, const Value *operand);

/* Whether it would if the value and the products that read it were float16. */
bool would_crash_in_half(const Value *value);

#endif
