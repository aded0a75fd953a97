/* Operators that only move elements: where each output element comes from. Constant folding and
 * symbolic contents both use this, the one for bytes and the other for polynomials. */
#ifndef FACTS_MOVEMENT_H
#define FACTS_MOVEMENT_H

#include "facts/facts.h"

typedef struct {
    const Node *node;
    int rank, axis;
    int64_t dims[MAX_RANK]; /* of the output */
    /* For the operators whose source is offset + sum(coordinate % period * stride). */
    int64_t offset, period[MAX_RANK], stride[MAX_RANK];
} Movement;

typedef struct {
    const Value *value; /* NULL where an index is unknown or out of range */
    int64_t index;
} Origin;

/* False for another kind of operator, or if a shape is not static. */
bool movement_plan(const Node *node, int output, Movement *plan);
Origin movement_origin(const Movement *plan, int64_t index);

/* The element of `input` that broadcasting pairs with this one of `output`; both are static. */
int64_t broadcast_index(const Value *input, const Value *output, int64_t index);

#endif
