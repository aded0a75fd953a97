/* Where a model turns floats into choices, so that a near tie can fall either way. */
#ifndef PROBE_DECISIONS_H
#define PROBE_DECISIONS_H

#include "facts/facts.h"

typedef struct {
    bool is_decided;      /* it follows from a choice */
    const Node *selector; /* the last node before it that picks rows by their scores; or NULL */
    const Sym *rows;      /* how many of its rows are left; or NULL */
    bool suppresses;      /* a NonMaxSuppression is among those */
    bool count_varies;    /* the scores decide how many rows there are, and not just which */
} Decision;

/* From each value of the graph, as far as it follows from a choice, to its Decision. */
Map decisions_of(const Graph *graph);
Decision decision_of(const Map *decisions, const Value *value);

/* The axis along which a value has the selector's rows; -1 if it has none. */
int selected_axis(const Value *value, Decision decision);

#endif
