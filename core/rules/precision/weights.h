/* Which inputs are constant matrices, however they are cut from what is stored. */
#ifndef RULES_PRECISION_WEIGHTS_H
#define RULES_PRECISION_WEIGHTS_H

#include "rewrite/rule.h"

#define MAX_CHANNELS 131072  /* up to here, the 32-bit sums cannot overflow */
#define LARGEST_WEIGHT 1e30F /* leaves room for the sums that rounding takes */
#define MAX_CUTS 6

/* A node's reading of a matrix: it sums over the channels, or looks up a vector of them. */
typedef struct {
    const Tensor *tensor; /* as it is best read */
    int axis;             /* of the channels */
    const Tensor *stack;  /* of matrices for a batched product, of which `tensor` is the first */
    Value *source;        /* the constant that it is cut from */
    bool is_lookup;
} WeightReading;

static inline bool is_product(const Node *node)
{
    return node->op == OP_MatMul || node->op == OP_Gemm || node->op == OP_ContribAttention;
}

static inline bool is_recurrent(const Node *node)
{
    return node->op == OP_LSTM || node->op == OP_GRU || node->op == OP_RNN;
}

/* Whether the operator has a table or a product's weights at this input. */
bool holds_weights(const Node *node, int input);

/* Of such an input. Declines one that cannot be quantized. */
bool weights_read(Match *m, const Node *node, int input, WeightReading *reading);

/* One matrix of a stack. */
const Tensor *weights_unstacked(const Tensor *stack, int64_t index);

/* The constant that this value is, or is cut from another as; or NULL. */
const Tensor *weights_constant(Value *value);

/* The same, and gives that other, or else the value itself. */
const Tensor *weights_cut_from(Value *value, Value **source);

/* Each is true, or declines. */
bool need_float(Match *m, const Value *weights);
bool need_channels(Match *m, int64_t channels);

/* Whether the node only cuts, rearranges or widens its first input, as weights_read follows it. */
bool cuts_weights(const Node *node);

#endif
