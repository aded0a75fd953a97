/* Scores that are too large for float16's digits.
 *
 * A Softmax turns an absolute error in a score into a relative one in its weight. So where the
 * weights show that the scores are large, all that makes them computes in float32: the projections
 * of the queries and keys, the attention, and what lies between. The same holds for a head whose
 * logits go to the caller's Softmax. */
#ifndef RULES_PRECISION_SHARP_SCORES_H
#define RULES_PRECISION_SHARP_SCORES_H

#include "rewrite/rule.h"

/* The usual size of the sharp scores that the root helps to make; 0 if it makes none. */
double sharp_scores_of_root(Match *m);

#endif
