/* unfold(Attention(fold(x Wq), k, v)) Wo  =>  the same without Transposes, on reordered weights
 *
 * The query heads that share a key head run as further rows of one head. Where a token's heads
 * stand by their place in the group first, and then by key head, a Reshape makes those rows. */
#include "rules/rules.h"

enum { SPLIT_RANK = 5 };

typedef struct {
    const Sym *batch, *length;
    int64_t key_heads, group;
} Groups;

typedef struct {
    Node *first, *transpose, *last; /* Reshapes around a Transpose, each read by the next alone */
} Regrouping;

static bool read_regrouping(Node *transpose, const int wanted[SPLIT_RANK], Regrouping *found)
{
    int perm[MAX_RANK];
    if (!transpose || transpose->op != OP_Transpose ||
        rank_of(transpose->outputs[0]) != SPLIT_RANK || !transpose_perm(transpose, perm) ||
        memcmp(perm, wanted, SPLIT_RANK * sizeof *perm) != 0)
        return false;
    *found = (Regrouping){made_by(input_of(transpose, 0), OP_Reshape), transpose,
                          sole_user(transpose->outputs[0])};
    return found->first && sole_user(found->first->outputs[0]) && found->last &&
           found->last->op == OP_Reshape && rank_of(input_of(found->first, 0)) == 3 &&
           rank_of(found->last->outputs[0]) == 3;
}

static bool has_tokens(const Value *value, const Groups *groups)
{
    return sym_equal(dim_of(value, 0), groups->batch) &&
           sym_equal(dim_of(value, 1), groups->length);
}

/* From [batch, length, key heads, group, size] to [batch, group * length, key heads * size]. */
static bool read_fold(const Node *node, Regrouping *fold, Groups *groups)
{
    const Value *query = input_of(node, MHA_QUERY);
    const Node *last = made_by(query, OP_Reshape);
    if (!last || !sole_user(query) ||
        !read_regrouping(input_of(last, 0)->producer, (int[]){0, 3, 1, 2, 4}, fold))
        return false;
    const Value *split = fold->first->outputs[0];
    *groups =
        (Groups){dim_of(split, 0), dim_of(split, 1), static_dim(split, 2), static_dim(split, 3)};
    return groups->group > 0 && groups->key_heads > 0 && static_dim(split, 4) > 0 &&
           groups->key_heads == attr_int(node, "num_heads", 0) &&
           has_tokens(input_of(fold->first, 0), groups) &&
           sym_equal(dim_of(query, 0), groups->batch) &&
           sym_equal(dim_of(query, 1), sym_times(groups->length, groups->group));
}

/* And back. */
static bool read_unfold(const Node *node, const Groups *groups, Regrouping *unfold)
{
    const Node *first = sole_user(node->outputs[0]);
    if (!first || first->op != OP_Reshape ||
        !read_regrouping(sole_user(first->outputs[0]), (int[]){0, 2, 3, 1, 4}, unfold))
        return false;
    const Value *split = unfold->transpose->outputs[0];
    return has_tokens(split, groups) && static_dim(split, 2) == groups->key_heads &&
           static_dim(split, 3) == groups->group && has_tokens(unfold->last->outputs[0], groups);
}

/* Stages a constant with its heads in the new order along one axis. */
static bool reorder(Match *m, Node *reader, int index, int axis, const Groups *groups)
{
    const Value *old = input_of(reader, index);
    const Tensor *tensor = old->tensor;
    int64_t heads = groups->key_heads * groups->group;
    if (!tensor || !tensor->count || !tensor_can_derive(tensor) || old->n_uses > 1 ||
        tensor->rank != (reader->op == OP_MatMul ? 2 : 1) || tensor->dims[axis] % heads)
        return false;
    int64_t outer = axis ? tensor->dims[0] : 1;
    const int64_t split[] = {outer, groups->key_heads, groups->group,
                             (int64_t)tensor->count / outer / heads};
    const Tensor *swapped = tensor_swap_axes(tensor_reshape(tensor, 4, split), 1, 2, 3);
    Value *reordered = constant(m, tensor_reshape(swapped, tensor->rank, tensor->dims));
    reordered->name = reordered->name ? reordered->name : old->name;
    return replace_input(m, reader, index, reordered);
}

static bool reorder_queries(Match *m, Value *merged, const Groups *groups)
{
    const Node *rotary = made_by(merged, OP_ContribRotary);
    const Sym *width = dim_of(merged, 2);
    rotary = rotary ? rotary : made_by(merged, OP_RotaryEmbedding);
    if (rotary && sole_user(merged) &&
        attr_int(rotary, "num_heads", 0) == groups->key_heads * groups->group)
        merged = input_of(rotary, 0);
    Node *add = made_by(merged, OP_Add);
    if (add && sole_user(merged)) {
        int bias = !input_of(add, 0)->tensor;
        if (!sym_equal(dim_of(input_of(add, bias), 0), width) || !reorder(m, add, bias, 0, groups))
            return false;
        merged = input_of(add, !bias);
    }
    Node *product = made_by(merged, OP_MatMul);
    return product && sole_user(merged) && sym_equal(dim_of(merged, -1), width) &&
           reorder(m, product, MATMUL_WEIGHTS, 1, groups);
}

/* A factor for each token may stand before the projection. */
static bool reorder_results(Match *m, Value *merged, const Groups *groups)
{
    Node *next = sole_user(merged);
    if (next && next->op == OP_Mul && static_dim(other_input(next, merged), -1) == 1) {
        merged = next->outputs[0];
        next = sole_user(merged);
    }
    return next && next->op == OP_MatMul && reorder(m, next, MATMUL_WEIGHTS, 0, groups);
}

/* Its rows were [group, length], and become [length, group]. */
static Value *reorder_bias(Match *m, Value *bias, const Groups *groups)
{
    Shape shape = shape_of(bias);
    offer_sizes(m, bias);
    Value *split = emit_reshape(
        m, bias,
        SHAPE(shape.dim[0], shape.dim[1], size_of(m, groups->group), groups->length, shape.dim[3]));
    return emit_reshape(m, emit_transpose(m, split, SPLIT_RANK, (int[]){0, 1, 3, 2, 4}), shape);
}

static bool rewrite(Match *m)
{
    Node *node = m->root;
    Value *padding = input_of(node, MHA_PADDING), *bias = input_of(node, MHA_SCORE_BIAS);
    Regrouping fold, unfold;
    Groups groups;
    if (attr_int(node, "unidirectional", 0) || input_of(node, MHA_BIAS) ||
        node->n_outputs > MHA_SCORES || (padding && rank_of(padding) != 2) ||
        (bias && rank_of(bias) != 4) || !read_fold(node, &fold, &groups) ||
        !read_unfold(node, &groups, &unfold))
        return false;
    Value *queries = input_of(fold.first, 0), *results = unfold.last->outputs[0];
    if (!reorder_queries(m, queries, &groups) || !reorder_results(m, results, &groups))
        return false;
    replace_input(m, node, MHA_QUERY,
                  emit_reshape(m, queries, shape_of(input_of(node, MHA_QUERY))));
    if (bias)
        replace_input(m, node, MHA_SCORE_BIAS, reorder_bias(m, bias, &groups));
    return replace(m, results, emit_reshape(m, node->outputs[0], shape_of(results)));
}

const Rule rule_head_order = {
    .name = "head-order",
    .summary = "Reorders grouped-query heads in the weights instead of at run time",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_MultiHeadAttention},
    .needs = OP_MultiHeadAttention,
    .is_cleanup = true,
    .rewrite = rewrite,
};
