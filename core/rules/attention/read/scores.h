/* What the files that recognize attention share. */
#ifndef RULES_ATTENTION_READ_SCORES_H
#define RULES_ATTENTION_READ_SCORES_H

#include "rules/attention/read/attention.h"

#define MAX_WEIGHT_STEPS 8

/* The promise keeps scores above -5,000, and one that is 200 below another has a weight of 0. */
#define EXCLUDING_FILL (-5200)

/* The way from the Softmax to the values' product: views, Casts, fills of 0, and as a row scale
 * the division by each row's sum, which is its operand. */
typedef struct {
    Step steps[MAX_WEIGHT_STEPS];
    int n_steps;
    Value *value; /* as the product reads them */
} Weights;

/* scores.c. Each walk returns a product, or NULL; `obstacle` is then the node that it could not get
 * past. A sum of scores has several products, of which it passes over the first `skipped`. */

Node *walk_to_scores(const Match *m, const Node *reader, const Value *scores, int skipped,
                     Attention *attention, const Node **obstacle);
Node *walk_to_values(const Match *m, Value *from, Weights *weights, const Node **obstacle);

/* Whether a product of two computed tensors lies a few steps before or after the Softmax. */
bool looks_like_attention(const Node *softmax);

/* The test `sums > 0` in Where(sums > 0, sums, a constant), if `divisor` is that; else NULL. */
Node *empty_row_test(const Value *divisor);

/* sink.c: what lies around a Softmax with a sink. Without one, only the first two are set. */
typedef struct {
    Value *scores, *weights; /* of the keys alone */
    Step step;
    Node *nodes[4]; /* between those two, but for the Softmax */
    int n_nodes;
} Sink;

bool read_sink(const Node *softmax, Sink *sink);

/* frames.c: reads the two products, and tells at each step which axes are the rows and the keys. */
bool read_frames(Match *m, const Node *scores, const Node *softmax, const Node *values,
                 Weights *weights, Attention *attention);

/* fills.c: says what was done to the weights as steps before the Softmax, and makes a fill one that
 * absorbs any score where that changes nothing. */
bool settle_fills(Match *m, const Weights *weights, Attention *attention);

/* What a step's fill has become at the Softmax. */
Number scaled_fill(const Attention *attention, int step);

static inline bool is_upright(const Step *step)
{
    bool upright = true;
    for (int i = 0; i < step->frame.rank; i++)
        upright &= step->axes[i] == i;
    return upright;
}

#endif
