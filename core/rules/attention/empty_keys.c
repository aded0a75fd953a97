/* Attention(q, k, v)  =>  If(there are keys, the same, zeros)
 *
 * Unfused attention to an empty memory gives zeros. ONNX Runtime's standard Attention refuses one,
 * and an empty batch too, and the CPU's tiled kernel long left its result unwritten. */
#include "rewrite/branches.h"
#include "rules/attention/emit/kernels.h"
#include "rules/rules.h"

static bool fails_without_keys(const Match *m, const Node *node)
{
    return node->op == OP_Attention ||
           (takes_tiled_kernel(node) && !input_of(node, MHA_PADDING) &&
            !input_of(node, MHA_SCORE_BIAS) &&
            m->target->runtime < m->target->provider->tiles_need_keys_until);
}

/* The promise leaves out an empty query, also where a group of heads is folded into its length. */
static bool may_be_empty(const Sym *keys, const Sym *queries)
{
    if (queries && queries->n_terms == 1)
        queries = sym_quotient(queries, sym_int(queries->symbols, queries->terms[0].coefficient));
    return !sym_surely_nonzero(keys) && !sym_no_larger(queries, keys);
}

/* As the images of a request are, which only an input's own first axis can count. */
static bool batch_may_be_empty(const Node *node)
{
    const ValueList *inputs = &node->graph->model->graph->inputs;
    const Sym *batch = dim_of(input_of(node, 0), 0);
    bool is_given = false;
    for (size_t i = 0; !is_given && i < inputs->count; i++)
        is_given = sym_equal(dim_of(inputs->at[i], 0), batch);
    return node->op == OP_Attention && is_given && !sym_surely_nonzero(batch);
}

static void emit_attention(Match *m, const void *context, Value *results[])
{
    const Node *node = context;
    results[0] = emit_shortened(m, node, node->n_inputs);
}

static void emit_zeros(Match *m, const void *context, Value *results[])
{
    const Node *node = context;
    offer_sizes(m, input_of(node, 0));
    Shape shape = shape_of(node->outputs[0]);
    Value *zeros = emit_unary(m, OP_ConstantOfShape, emit_sizes(m, MAX(shape.rank, 0), shape.dim));
    results[0] = emit_cast(m, zeros, node->outputs[0]->type);
}

static bool rewrite(Match *m)
{
    Node *node = m->root;
    Value *keys = input_of(node, 1), *result;
    /* One that the model came with fails in the original too. */
    if (node->proto || !fails_without_keys(m, node) ||
        !(may_be_empty(dim_of(keys, -2), dim_of(input_of(node, 0), -2)) ||
          batch_may_be_empty(node)))
        return false;
    offer_sizes(m, keys);
    Value *count =
        batch_may_be_empty(node) ? emit_unary(m, OP_Size, keys) : emit_size(m, dim_of(keys, -2));
    Value *has_keys = emit_cast(m, count, DT_BOOL);
    emit_if(m, has_keys, (Branches){emit_attention, emit_zeros, node, 1}, &result);
    return replace(m, result_of(m), result);
}

const Rule rule_empty_keys = {
    .name = "empty-keys",
    .summary = "Guards attention kernels that fail on zero keys",
    .stage = STAGE_BRANCHES,
    .starts = {OP_Attention, OP_MultiHeadAttention},
    .is_cleanup = true,
    .rewrite = rewrite,
};
