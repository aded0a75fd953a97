#include "rules/precision/sites.h"

#include "rules/bias.h"
#include "rules/convolution/convolution.h"
#include "rules/precision/unpacking.h"

static bool rewrite_matmul(Match *m, const Operators *operators, const Matrix *matrix)
{
    Value *x = input_of(m->root, MATMUL_X), *result = result_of(m);
    const Node *user = sole_user(result);
    Biased sum;
    if (user && user->op == OP_Add && split_bias(m, user->outputs[0], &sum) && sum.bias->tensor)
        return replace(m, user->outputs[0], operators->product(m, matrix, x, sum.bias));
    return replace(m, result, operators->product(m, matrix, x, NULL));
}

static bool rewrite_stack(Match *m, const Operators *operators, const Matrix *first)
{
    if (first->stays_stored)
        return decline(m, WHY_SHARED_VALUE, "another node needs '%.200s' as it is",
                       first->listed->name);
    Value *x = input_of(m->root, MATMUL_X);
    if (rank_of(x) == 2)
        x = emit_on_axes(m, OP_Unsqueeze, x, 1U, (Attr){0});
    int axis = rank_of(x) - 3, count = (int)first->stack->dims[0];
    bool is_shared = count == 1 || static_dim(x, axis) == 1;
    Value **products = NEW_ARRAY(m->job, Value *, count);
    for (int i = 0; i < count; i++) {
        Value *own = is_shared ? x : emit_slice(m, x, axis, size_of(m, i), size_of(m, i + 1));
        products[i] = operators->product(m, matrix_unstacked(m, first, i), own, NULL);
    }
    return replace(m, result_of(m),
                   emit(m, OP_Concat, (Inputs){count, products}, ATTRS(INT_ATTR("axis", axis))));
}

static Value *emit_scaled(Match *m, Value *value, float factor)
{
    if (!value || factor == 1)
        return value;
    DType type = input_of(m->root, GEMM_WEIGHTS)->type;
    return emit(m, OP_Mul, IN(value, constant_scalar(m, type, factor)), NO_ATTRS);
}

static bool rewrite_gemm(Match *m, const Operators *operators, const Matrix *matrix)
{
    const Node *gemm = m->root;
    Value *x = input_of(gemm, GEMM_X);
    if (attr_int(gemm, "transA", 0))
        x = emit_transpose(m, x, 2, (int[]){1, 0});
    x = emit_scaled(m, x, attr_float(gemm, "alpha", 1));
    Value *bias = emit_scaled(m, input_of(gemm, GEMM_BIAS), attr_float(gemm, "beta", 1));
    return replace(m, result_of(m), operators->product(m, matrix, x, bias));
}

static bool rewrite_attention(Match *m, const Operators *operators, const Matrix *matrix)
{
    const Node *node = m->root;
    Value *score_bias = input_of(node, PACKED_SCORE_BIAS);
    Ints widths;
    if (!attention_widths(node, &widths))
        return decline(m, WHY_SHAPE, "the weights do not divide into Q, K and V");
    Value *joint = operators->product(m, matrix, input_of(node, PACKED_X), NULL);
    return replace(
        m, result_of(m),
        emit_unpacked(m, emit_thirds(m, joint, &widths), input_of(node, PACKED_BIAS), score_bias));
}

/* A table that stays stored as it is gains nothing from a second copy. */
static const Matrix *table_at(Match *m, int input)
{
    const Matrix *table = matrix_at(m, input);
    if (!table || !table->stays_stored)
        return table;
    decline(m, WHY_SHARED_VALUE, "another node needs the table '%.200s' as it is",
            table->listed->name);
    return NULL;
}

static bool rewrite_gather(Match *m, const Operators *operators)
{
    const Matrix *table = table_at(m, GATHER_DATA);
    if (!table)
        return false;
    Value *indices = input_of(m->root, GATHER_INDICES);
    Value *vectors = operators->lookup(m, table, indices);
    bool picks_columns = normal_axis(attr_int(m->root, "axis", 0), 2) == 1;
    return replace(m, result_of(m),
                   picks_columns ? emit_axis_moved(m, vectors, rank_of(indices), 0) : vectors);
}

static Value *emit_positions(Match *m, Value *ids)
{
    offer_sizes(m, ids);
    return emit_range(m, constant_scalar(m, DT_INT64, 0), emit_size(m, dim_of(ids, 1)));
}

/* The operator reads only float tables, so it is taken apart. */
static bool rewrite_embedding_norm(Match *m, const Operators *operators)
{
    const Node *node = m->root;
    const Matrix *tables[] = {table_at(m, EMBED_WORDS), table_at(m, EMBED_PLACES),
                              table_at(m, EMBED_TYPES)};
    Value *ids[] = {input_of(node, EMBED_WORD_IDS), input_of(node, EMBED_PLACE_IDS),
                    input_of(node, EMBED_TYPE_IDS)};
    bool is_whole =
        rank_of(ids[0]) == 2 && input_of(node, EMBED_WORDS) && input_of(node, EMBED_GAMMA);
    if (!is_whole || (!tables[0] && !tables[1] && !tables[2]))
        return false;
    ids[1] = ids[1] ? ids[1] : emit_positions(m, ids[0]);
    Value *terms[3];
    int count = 0;
    for (int i = 0; i < 3; i++) {
        Value *table = input_of(node, EMBED_WORDS + i);
        if (table && ids[i])
            terms[count++] = tables[i] ? operators->lookup(m, tables[i], ids[i])
                                       : emit(m, OP_Gather, IN(table, ids[i]), NO_ATTRS);
    }
    Value *sum = emit(m, OP_Sum, (Inputs){count, terms}, NO_ATTRS);
    if (output_of(node, EMBED_SUM))
        replace(m, node->outputs[EMBED_SUM], sum);
    return replace(m, result_of(m),
                   emit(m, OP_LayerNormalization,
                        IN(sum, input_of(node, EMBED_GAMMA), input_of(node, EMBED_BETA)),
                        ATTRS(FLOAT_ATTR("epsilon", attr_float(node, "epsilon", 1e-12F)))));
}

static bool decline_other(Match *m)
{
    const Value *weights = input_of(m->root, 1);
    if (!weights || !weights->tensor || weights->type != DT_FLOAT)
        return false;
    decline(m, WHY_STRUCTURE, "the weights of this %s are not quantized", node_type(m->root));
    return advise(m, "MatMul, Gemm, attention and embedding tables are, and under int8 also "
                     "convolutions and recurrent layers");
}

static bool rewrite_product(Match *m, const Operators *operators)
{
    const Matrix *matrix = mixes_on_load(m->root) ? NULL : matrix_at(m, MATMUL_WEIGHTS);
    if (!matrix)
        return false;
    if (m->root->op == OP_MatMul)
        return (matrix->stack ? rewrite_stack : rewrite_matmul)(m, operators, matrix);
    return (m->root->op == OP_Gemm ? rewrite_gemm : rewrite_attention)(m, operators, matrix);
}

bool rewrite_site(Match *m, const Operators *operators)
{
    switch (m->root->op) {
    case OP_Gather: return rewrite_gather(m, operators);
    case OP_EmbedLayerNormalization: return rewrite_embedding_norm(m, operators);
    case OP_Conv:
    case OP_ConvTranspose:
    case OP_GRU:
    case OP_LSTM:
    case OP_RNN: return m->target->precision != PRECISION_INT8 && decline_other(m);
    case OP_Einsum: return decline_other(m);
    default: return is_product(m->root) && rewrite_product(m, operators);
    }
}

Value *emit_axis_moved(Match *m, Value *value, int from, int to)
{
    int perm[MAX_RANK], rank = rank_of(value);
    if (!need_rank(m, value)) {
        spoil(m);
        return value;
    }
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from && i != to;
        perm[i] = i == to ? from : next++;
    }
    return from == to ? value : emit_transpose(m, value, rank, perm);
}
