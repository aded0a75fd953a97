/* How an axis of a node's result runs through the node's inputs. */
#ifndef RULES_ROWS_AXES_H
#define RULES_ROWS_AXES_H

#include "facts/facts.h"

enum {
    AXIS_SHARED = -1, /* every position reads the whole input */
    AXIS_MIXED = -2   /* positions meet, or it is not known that they do not */
};

/* The axis of an input such that position i of the result reads only its position i. */
int axis_source(const Node *node, int input, int axis);

/* The same for an axis that only begins with `size`, as [batch * heads] begins with the batch. */
int leading_source(const Node *node, int input, int axis, const Sym *size);

/* Whether no input mixes the axis. */
bool keeps_axis(const Node *node, int axis);

/* Whether the node gives fewer positions, and the same ones, when its inputs have fewer. */
bool takes_any_length(const Node *node);

/* Of a fused attention: whether a query's or a key's place matters, as under a causal mask. */
bool attends_by_position(const Node *node);

/* Whether it multiplies each row of its data by one matrix, of known size. */
bool multiplies_rows(const Node *node);

#endif
