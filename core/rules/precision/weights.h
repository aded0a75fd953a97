/* Which inputs are constant matrices, however they are cut from what is stored. */
#ifndef RULES_PRECISION_WEIGHTS_H
#define RULES_PRECISION_WEIGHTS_H

#include "rewrite/rule.h"

/* A node's reading of a matrix: it sums over the channels, or looks up a vector of them. */
typedef struct {
    const Tensor *tensor; /* as it is best read */
    int axis;             /* of the channels */
    Value *source;        /* the constant that it is cut from */
    bool is_lookup;
} WeightReading;

static inline bool is_product(const Node *node)
{
    return node->op == OP_MatMul || node->op == OP_Gemm || node->op == OP_ContribAttention;
}

/* Whether the operator has a table or a product's weights at this input. */
bool holds_weights(const Node *node, int input);

/* Of such an input. Declines one that cannot be quantized. */
bool weights_read(Match *m, const Node *node, int input, WeightReading *reading);

/* The constant that this value is, or is cut from another as; or NULL. */
const Tensor *weights_constant(Value *value);

/* Whether the node only cuts or rearranges its first input, as weights_read follows it. */
bool cuts_weights(const Node *node);

#endif
