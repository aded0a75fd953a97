/* Which float32 values float16 may not hold.
 *
 * Without data this cannot be a proof. Ordinary activations are taken to fit, and verification
 * tests that. What the graph and its weights show is followed forward, up to a norm, a Softmax or
 * another operator whose result is small again. */
#ifndef RULES_PRECISION_RANGE_H
#define RULES_PRECISION_RANGE_H

#include "rewrite/rule.h"

#define LARGEST_HALF 65504.0

/* The mildest mask in common use. A few such terms overflow, and one swallows a score's digits. */
#define HUGE_FROM 1e4F

typedef enum {
    RANGE_FITS,
    RANGE_WIDE, /* a sum, a square, a count or an epsilon: its arithmetic needs float32 */
    RANGE_HUGE  /* made from a constant at or beyond the end of float16, as a mask is */
} Range;

/* Call it for every node in order, so that range_of knows the node's results. Those of a node
 * that the user keeps in float32 count as wide: that may be why. */
void range_visit(Match *m, const Node *node, bool is_kept);

Range range_of(Match *m, const Value *value);

/* Whether the result may be wide even where the operands fit. */
bool range_grows(const Node *node);

/* Whether the weights before this value can take it past the end of float16. */
bool range_is_outgrown(Match *m, Value *value);

/* Whether this input is a constant with elements under float16's resolution that the node
 * multiplies or divides by. Where they are only added, they may as well be flushed. */
bool range_needs_digits(Match *m, const Node *node, int index);

/* Of a float32 constant, which is read once in a job. */
float magnitude_of(Match *m, const Tensor *tensor);

#endif
