/* Shapes of matrix products, and of the fused operators that hold one. */
#include "facts/equation.h"
#include "facts/infer.h"

void set_matmul_shape(Node *node, const Value *right)
{
    const Value *left = input_of(node, 0);
    if (rank_of(left) < 1 || rank_of(right) < 1)
        return;
    sym_assume_equal(dim_of(left, -1), dim_of(right, rank_of(right) > 1 ? -2 : -1));
    Shape a = shape_of(left), b = shape_of(right);
    a.rank = MAX(a.rank - 2, 0);
    b.rank = MAX(b.rank - 2, 0);
    Shape shape = shape_broadcast(a, b);
    if (rank_of(left) > 1)
        shape_append(&shape, dim_of(left, -2));
    if (rank_of(right) > 1)
        shape_append(&shape, dim_of(right, -1));
    set_shape(node, shape);
}

void infer_matmul(Node *node)
{
    const Value *right = input_of(node, 1);
    if (node->op == OP_MatMulInteger)
        node->outputs[0]->type = DT_INT32;
    else if (node->op == OP_MatMulIntegerToFloat)
        node->outputs[0]->type = input_of(node, TO_FLOAT_X_SCALE)->type;
    else if (node->op == OP_MatMul && right->type)
        node->outputs[0]->type = right->type;
    set_matmul_shape(node, right);
}

static void set_last_dim(Node *node, const Sym *size)
{
    Shape shape = shape_of(input_of(node, 0));
    if (shape.rank < 1)
        return;
    shape.dim[shape.rank - 1] = size;
    set_shape(node, shape);
}

void infer_matmul_nbits(Node *node)
{
    set_last_dim(node, attr_find(node, "N") ? number(node, attr_int(node, "N", 0)) : NULL);
}

void infer_split_gelu(Node *node)
{
    set_last_dim(node, sym_floor_div(dim_of(input_of(node, 0), -1), 2));
}

void set_gemm_shape(Node *node, const Value *b)
{
    const Value *a = input_of(node, 0);
    bool flip_a = attr_int(node, "transA", 0), flip_b = attr_int(node, "transB", 0);
    sym_assume_equal(dim_of(a, !flip_a), dim_of(b, flip_b));
    set_shape(node, SHAPE(dim_of(a, flip_a), dim_of(b, !flip_b)));
}

void infer_gemm(Node *node)
{
    set_gemm_shape(node, input_of(node, GEMM_WEIGHTS));
}

void infer_einsum(Node *node)
{
    const Sym *sizes[128] = {0};
    Shape shape = shape_of_rank(0);
    Equation equation;
    if (!equation_of(node, &equation))
        return;
    for (int i = 0; i < node->n_inputs; i++) {
        for (int axis = 0; equation.operand[i][axis]; axis++) {
            const Sym **size = &sizes[(int)equation.operand[i][axis]];
            const Sym *own = dim_of(input_of(node, i), axis);
            *size = *size ? sym_broadcast(*size, own) : own;
        }
    }
    for (const char *label = equation.result; *label; label++)
        shape_append(&shape, sizes[(int)*label]);
    set_shape(node, shape);
}

void infer_standard_attention(Node *node)
{
    const Value *query = input_of(node, ATTENTION_QUERY), *value = input_of(node, ATTENTION_VALUE);
    const Sym *width = dim_of(value, -1);
    if (rank_of(query) == 3)
        width = sym_times(sym_quotient(width, number(node, attr_int(node, "kv_num_heads", 0))),
                          attr_int(node, "q_num_heads", 0));
    set_last_dim(node, width);
}

void infer_packed_attention(Node *node)
{
    Ints widths;
    if (node->op == OP_QAttention)
        node->outputs[0]->type = input_of(node, QATTENTION_BIAS)->type;
    list_operand(node, "qkv_hidden_sizes", -1, &widths);
    set_last_dim(node, widths.count == 3 ? number(node, widths.at[2])
                                         : sym_quotient(dim_of(input_of(node, PACKED_WEIGHTS), 1),
                                                        number(node, 3)));
}

static void infer_present(Node *node, int which)
{
    const Value *fresh = input_of(node, MHA_KEY + which),
                *past = input_of(node, MHA_PAST_KEY + which);
    const Sym *heads = number(node, attr_int(node, "num_heads", 0)), *length = dim_of(fresh, 1);
    /* With past_sequence_length, the past is a buffer that the present shares. */
    if (!fresh || rank_of(fresh) != 3 || input_of(node, MHA_PAST_LENGTH))
        return;
    if (past) {
        sym_assume_equal(dim_of(past, 0), dim_of(fresh, 0));
        sym_assume_equal(dim_of(past, 2), dim_of(input_of(node, MHA_PAST_KEY), 2));
        length = sym_add(length, dim_of(past, 2));
    }
    set_facts(
        output_of(node, MHA_PRESENT_KEY + which), node->outputs[0]->type,
        SHAPE(dim_of(input_of(node, 0), 0), heads, length, sym_quotient(dim_of(fresh, 2), heads)));
}

void infer_multi_head_attention(Node *node)
{
    const Value *query = input_of(node, MHA_QUERY), *value = input_of(node, MHA_VALUE);
    const Sym *width = dim_of(value, 2);
    if (value && rank_of(value) != 3)
        width = sym_mul(dim_of(value, 1), dim_of(value, 3));
    if (!value)
        width = input_of(node, MHA_KEY) ? dim_of(query, 2)
                                        : sym_mul(dim_of(query, 2), dim_of(query, 4));
    sym_assume_equal(dim_of(query, 0), dim_of(input_of(node, MHA_KEY), 0));
    if (input_of(node, MHA_PADDING) && rank_of(input_of(node, MHA_PADDING)) == 2)
        sym_assume_equal(dim_of(query, 0), dim_of(input_of(node, MHA_PADDING), 0));
    set_shape(node, SHAPE(dim_of(query, 0), dim_of(query, 1), width));
    infer_present(node, 0);
    infer_present(node, 1);
    /* The runtime infers no type for them. Those that are read keep the declared one. */
    Value *scores = output_of(node, MHA_SCORES);
    if (scores && !scores->uses)
        scores->type = node->outputs[0]->type;
}

/* The present is as long as the past or as `total_sequence_length`, whichever is more: a past may
 * be a buffer with room to spare. */
static const Sym *grouped_present_length(const Node *node, const Value *past)
{
    const Value *total = input_of(node, GQA_TOTAL_LENGTH);
    const Sym *length = total ? content_of(total, 0) : NULL;
    if (!length || attr_int(node, "sliding_window_cache", 0))
        return NULL;
    return !past || sym_at_least(sym_sub(length, dim_of(past, 2)), 0) ? length : NULL;
}

void infer_group_query_attention(Node *node)
{
    const Value *query = input_of(node, GQA_QUERY);
    const Sym *heads = number(node, attr_int(node, "num_heads", 0));
    const Sym *kv_heads = number(node, attr_int(node, "kv_num_heads", 0));
    /* Without a key, the query holds all three side by side. */
    const Sym *stacked = input_of(node, GQA_KEY) ? heads : sym_add(heads, sym_times(kv_heads, 2));
    const Sym *size = sym_quotient(dim_of(query, 2), stacked);
    set_shape(node, SHAPE(dim_of(query, 0), dim_of(query, 1), sym_mul(heads, size)));
    for (int which = 0; which < 2; which++) {
        const Value *past = input_of(node, GQA_PAST_KEY + which);
        set_facts(output_of(node, GQA_PRESENT_KEY + which), (past ? past : query)->type,
                  SHAPE(dim_of(query, 0), kv_heads, grouped_present_length(node, past),
                        past ? dim_of(past, 3) : size));
    }
}

void infer_embed_norm(Node *node)
{
    const Value *ids = input_of(node, EMBED_WORD_IDS), *table = input_of(node, EMBED_WORDS);
    DType type = table ? table->type : DT_UNKNOWN;
    set_facts(node->outputs[0], type, SHAPE(dim_of(ids, 0), dim_of(ids, 1), dim_of(table, 1)));
    set_facts(output_of(node, EMBED_MASK_INDEX), DT_INT32, SHAPE(dim_of(ids, 0)));
    set_facts(output_of(node, EMBED_SUM), type, node->outputs[0]->shape);
}
