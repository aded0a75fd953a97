/* What LayerNorm and RMSNorm share: their spellings, their axes, and the scale and shift after. */
#ifndef RULES_COMMON_NORM_H
#define RULES_COMMON_NORM_H

#include "rewrite/rule.h"

enum {
    NORM_X = 1,
    NORM_MEAN,
    NORM_CENTERED,
    NORM_VARIANCE,
    NORM_EPSILON,
    NORM_GAMMA,
    NORM_BETA,
    NORM_FREE_SLOT
};

/* clang-format off */
#define SQUARE(slot) EITHER(OP(Pow, VAR(slot), NUM(2)), OP(Mul, VAR(slot), VAR(slot)))
#define MEAN_SQUARE(slot) AS(NORM_VARIANCE, ReduceMean, SQUARE(slot))
#define WITH_EPSILON(...) OP(Add, __VA_ARGS__, SCALAR(NORM_EPSILON))
#define ROOT(...) EITHER(OP(Sqrt, WITH_EPSILON(__VA_ARGS__)), OP(Pow, WITH_EPSILON(__VA_ARGS__), NUM(0.5)))
#define INVERSE_ROOT(...) EITHER(OP(Reciprocal, ROOT(__VA_ARGS__)), \
                                      OP(Div, NUM(1), ROOT(__VA_ARGS__)), \
                                      OP(Pow, WITH_EPSILON(__VA_ARGS__), NUM(-0.5)))
/* clang-format on */

typedef struct {
    Value *x, *gamma, *beta; /* beta may be NULL */
    Value *result;
    Attr axis, epsilon;
} Norm;

/* Checks the matched slots, and takes in the Casts, the Mul and, if `shifts`, the Add around them.
 */
bool norm_describe(Match *m, bool shifts, Norm *norm);

/* The node's normalized axis if it is the last, with a gamma and beta of exactly that length. */
bool need_last_axis_norm(Match *m, const Node *norm);

#endif
