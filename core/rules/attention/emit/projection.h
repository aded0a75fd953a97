/* The constant projections that Q, K and V come from. */
#ifndef RULES_ATTENTION_EMIT_PROJECTION_H
#define RULES_ATTENTION_EMIT_PROJECTION_H

#include "rules/attention/emit/emit.h"

/* x W + bias, in the order [batch, length, columns]. */
typedef struct {
    Value *x;
    Value *weights; /* as stored */
    bool transposed;
    const Tensor *bias; /* or NULL */
    Number scale;       /* applied after it */
} Projection;

/* For an operand that nothing else needs and that is a projection's whole result. */
bool find_projection(const Match *m, const Attention *attention, int operand,
                     Projection *projection);

/* For Q, K and V cut from one projection. With `interleaved` its columns are [heads, 3, size], and
 * otherwise [3, heads, size]. */
bool find_joint_projection(const Match *m, const Attention *attention, Projection *projection,
                           bool *interleaved);

const Tensor *projection_matrix(const Projection *projection); /* [inputs, columns] */

#endif
