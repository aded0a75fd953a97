#include "target/needs.h"

#include "facts/facts.h"

Release bias_need(const Shape *bias, const Sym *batch, int64_t heads)
{
    if (bias->rank != 4 || (!sym_is(bias->dim[1], heads) && !sym_is(bias->dim[0], 1)))
        return SINCE_BIAS_PER_BATCH;
    bool is_full = sym_is(bias->dim[1], heads) && sym_equal(bias->dim[0], batch);
    return is_full ? OLDEST_RELEASE : SINCE_BROADCAST_BIAS;
}

static const Value *score_bias_of(const Node *node)
{
    return input_of(node, op_input_with(node->op, INPUT_SCORE_BIAS));
}

static Release need_of_score_bias(const Node *node)
{
    const Value *bias = score_bias_of(node);
    return bias ? bias_need(&bias->shape, dim_of(input_of(node, 0), 0),
                            attr_int(node, "num_heads", 0))
                : 0;
}

static Release need_of_key_padding(const Node *node)
{
    const Value *query = input_of(node, MHA_QUERY), *key = input_of(node, MHA_KEY);
    bool crosses = key && input_of(node, MHA_PADDING) &&
                   !sym_equal(dim_of(query, 1), dim_of(key, rank_of(key) == 4 ? 2 : 1));
    return crosses ? SINCE_CROSS_PADDING : 0;
}

static Release need_of_scores(const Node *node)
{
    return node->n_outputs > MHA_SCORES ? RELEASE(1, 22, 0) : 0;
}

static Release need_of_skip_bias(const Node *node)
{
    return input_of(node, SKIP_RMS_BIAS) ? RELEASE(1, 21, 0) : 0;
}

static Release need_of_groups(const Node *node)
{
    return score_bias_of(node) ? RELEASE(1, 22, 0) : RELEASE(1, 21, 0);
}

static Release need_of_bits(const Node *node)
{
    if (attr_int(node, "bits", 4) == 4)
        return input_of(node, NBITS_BIAS) ? RELEASE(1, 19, 0) : 0;
    return attr_int(node, "accuracy_level", 0) == 4 ? RELEASE(1, 22, 0) : RELEASE(1, 23, 0);
}

static Release need_of_blocks(const Node *node)
{
    bool in_bytes = input_of(node, BLOCKS_CODES)->type == DT_UINT8;
    if (attr_find(node, "bits") || (in_bytes && input_of(node, BLOCKS_ZEROS)))
        return SINCE_8_BIT_TABLES;
    return in_bytes ? RELEASE(1, 22, 0) : SINCE_4_BIT_TABLES;
}

static Release need_of_block_size(const Node *node)
{
    return attr_int(node, "block_size", 0) ? RELEASE(1, 19, 0) : 0;
}

static Release need_of_opset_23(const Node *node)
{
    return node->graph->model->opset >= 23 ? RELEASE(1, 24, 0) : 0;
}

/* To move it past a Transpose, the runtime adds a QuantizeLinear. */
static Release need_of_transposing(const Node *node)
{
    FOR_USES (use, node->outputs[0]) {
        if (use->user->op == OP_Transpose)
            return need_of_opset_23(node);
    }
    return 0;
}

static Release need_of_bfloat16(const Node *node)
{
    return node->outputs[0]->type == DT_BFLOAT16 ? RELEASE(1, 24, 0) : 0;
}

static Release need_of_opset_22(const Node *node)
{
    return node->graph->model->opset >= 22 ? RELEASE(1, 25, 0) : 0;
}

/* make test-runtimes holds the results to these in each release. */
static const struct {
    Op op;
    Release (*since)(const Node *node);
    const char *what;
    bool is_by_shape;
} needs[] = {
    {OP_ContribAttention, need_of_score_bias, "a bias that is broadcast", true},
    {OP_ContribAttention, need_of_bfloat16, "bfloat16", false},
    {OP_DequantizeLinear, need_of_block_size, "blocks", false},
    {OP_DequantizeLinear, need_of_transposing, "a Transpose after it, at this opset", false},
    {OP_GatherBlockQuantized, need_of_blocks, "these bits", false},
    {OP_GroupQueryAttention, need_of_groups, "these inputs", false},
    {OP_LpNormalization, need_of_opset_22, "this opset", false},
    {OP_MatMulNBits, need_of_bits, "these bits and inputs", false},
    {OP_MultiHeadAttention, need_of_score_bias, "a bias that is broadcast", true},
    {OP_MultiHeadAttention, need_of_key_padding, "key padding for other keys than the queries",
     true},
    {OP_MultiHeadAttention, need_of_scores, "its scores as an output", false},
    {OP_MultiHeadAttention, need_of_bfloat16, "bfloat16", false},
    {OP_QuantizeLinear, need_of_opset_23, "this opset", false},
    {OP_SkipLayerNormalization, need_of_bfloat16, "bfloat16", false},
    {OP_SkipSimplifiedLayerNormalization, need_of_skip_bias, "a bias", false},
    {OP_SkipSimplifiedLayerNormalization, need_of_bfloat16, "bfloat16", false},
};

Need node_need_within(const Node *node, Release vouched)
{
    Need need = {OLDEST_RELEASE, NULL};
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        Release since = needs[i].op == node->op ? needs[i].since(node) : 0;
        since = needs[i].is_by_shape ? MIN(since, vouched) : since;
        if (since > need.since)
            need = (Need){since, needs[i].what};
    }
    return need;
}

Need node_need(const Node *node)
{
    return node_need_within(node, ANY_RELEASE);
}
