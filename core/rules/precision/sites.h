/* The nodes that read a matrix, taken down to a plain product or lookup for an operator to do. */
#ifndef RULES_PRECISION_SITES_H
#define RULES_PRECISION_SITES_H

#include "rules/precision/matrices.h"

typedef struct {
    /* x times the matrix, plus `bias`, which may be NULL and broadcasts. */
    Value *(*product)(Match *m, const Matrix *matrix, Value *x, Value *bias);

    /* The vectors at these indices, along a new last axis. */
    Value *(*lookup)(Match *m, const Matrix *matrix, Value *indices);
} Operators;

extern const Operators int8_operators;

/* The body of a rule that starts from every operator. */
bool rewrite_site(Match *m, const Operators *operators);

/* The other axes keep their order. */
Value *emit_axis_moved(Match *m, Value *value, int from, int to);

#endif
