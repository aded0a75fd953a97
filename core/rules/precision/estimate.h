/* How large a value gets, by the weights alone.
 *
 * A norm's result has a known length, whatever its input. From there, an estimate follows the
 * channels through MatMuls with weights, biases, activations and gates. It is no bound, and it
 * ends at attention and at the residual stream. */
#ifndef RULES_PRECISION_ESTIMATE_H
#define RULES_PRECISION_ESTIMATE_H

#include "rewrite/rule.h"

/* Zeros where the graph gives no estimate. */
typedef struct {
    double usual; /* the root mean square, if the norm's channels were independent */
    double peak;  /* of one element, if the norm's result pointed straight at one neuron */
} Estimate;

/* Ask in graph order: a value that lies far behind any that was asked for has no estimate. */
Estimate estimate_of(Match *m, Value *value);

/* Of fused attention's queries (input 0) or keys (input 1), with any projection and bias that it
 * applies itself. */
Estimate estimate_of_heads(Match *m, const Node *attention, int input);

#endif
