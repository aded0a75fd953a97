/* Swaps the batch and the length in whole regions, as around nn.MultiheadAttention, which works on
 * [length, batch, width] where the fused operators want [batch, length, width].
 *
 * A region is a connected set of nodes that treat each token alike, and so work in either order. It
 * moves as one, and only where less is transposed on its border than before. */
#include "rules/rules.h"

#define TOKENS_RANK 3
#define SWAP ((const int[]){1, 0, 2})

typedef bool TokensWeighed; /* a node is in a region that this sweep has weighed */

typedef struct {
    Match *m;
    NodeList nodes;
    Map members; /* the nodes, as a set */
    ValueList values;
    Map twins; /* each of the values, to itself and then to its swapped twin */
} Region;

static bool is_swap(const Node *node)
{
    int perm[MAX_RANK];
    return node && node->op == OP_Transpose && rank_of(input_of(node, 0)) == TOKENS_RANK &&
           transpose_perm(node, perm) && perm[0] == 1 && perm[1] == 0;
}

static bool is_same_for_all_tokens(const Value *value)
{
    bool same = rank_of(value) >= 0 && rank_of(value) <= TOKENS_RANK;
    for (int axis = 0; axis < rank_of(value) - 1; axis++)
        same &= static_dim(value, axis) == 1;
    return same;
}

static bool holds_tokens(const Value *value)
{
    return value && rank_of(value) == TOKENS_RANK && !is_same_for_all_tokens(value);
}

static bool keeps_tokens_apart(const Node *node)
{
    int64_t axis = attr_int(node, "axis", node->op == OP_Split ? 0 : -1);
    if (node->op == OP_MatMul)
        return rank_of(input_of(node, 1)) == 2;
    if (node->op == OP_Softmax || node->op == OP_LogSoftmax)
        return softmax_axis(node) == TOKENS_RANK - 1;
    bool along_axis = op_has(node->op, ROW_WISE) || node->op == OP_Split || node->op == OP_Concat;
    return op_has(node->op, ELEMENTWISE) ||
           (along_axis && normal_axis(axis, TOKENS_RANK) == TOKENS_RANK - 1);
}

static bool works_in_either_order(const Node *node)
{
    bool works = node->n_outputs < 32 && keeps_tokens_apart(node) && node->outputs[0];
    for (int i = 0; works && i < (node->op == OP_MatMul ? 1 : node->n_inputs); i++) {
        const Value *input = input_of(node, i);
        /* A fused operator may broadcast along the batch, and yet not along the length. */
        bool is_data = op_input(node->op, i).role == INPUT_DATA;
        if (i > 0 && op_has(node->op, MULTIPLIES)) /* a stack of matrices mixes the tokens */
            works = !input || is_same_for_all_tokens(input);
        else if (input && op_has(node->op, ROW_WISE) && (is_data || holds_tokens(input)))
            works = holds_tokens(input) && same_shape(input, input_of(node, 0));
        else
            works = !input || holds_tokens(input) || is_same_for_all_tokens(input);
    }
    for (int i = 0; works && i < node->n_outputs; i++)
        works = !node->outputs[i] || holds_tokens(node->outputs[i]);
    return works;
}

static bool is_member(const Region *region, const Node *node)
{
    return node && map_pointer_get(&region->members, node);
}

static void admit(Region *region, Node *node)
{
    Match *m = region->m;
    if (!node || node->graph != m->root->graph || is_member(region, node) ||
        !works_in_either_order(node))
        return;
    *map_pointer_slot(m->job, &region->members, node) = node;
    *MEMO(m->job, m->memo, TokensWeighed, node) = true;
    PUSH(m->job, &region->nodes, node);
}

static void spread(Region *region, Value *value)
{
    if (!holds_tokens(value) || map_pointer_get(&region->twins, value))
        return;
    *map_pointer_slot(region->m->job, &region->twins, value) = value;
    PUSH(region->m->job, &region->values, value);
    admit(region, value->producer);
    FOR_USES (use, value) {
        job_tick(region->m->job);
        admit(region, use->user);
    }
}

static void flood(Region *region, Node *start)
{
    admit(region, start);
    for (size_t i = 0; i < region->nodes.count; i++) {
        const Node *node = region->nodes.at[i];
        for (int k = 0; k < node->n_inputs; k++)
            spread(region, input_of(node, k));
        for (int k = 0; k < node->n_outputs; k++)
            spread(region, node->outputs[k]);
    }
}

/* The Transposes of this value that moving the region would save: 1, 0 or -1. */
static int saving_on(const Region *region, const Value *value)
{
    bool read_swapped = false, read_as_it_is = false;
    FOR_USES (use, value) {
        read_swapped |= is_swap(use->user);
        read_as_it_is |= !is_swap(use->user) && !is_member(region, use->user);
    }
    const Node *producer = value->producer;
    if (is_member(region, producer))
        return read_swapped - read_as_it_is;
    /* A swap from the region into itself stays, and was counted as saved where it leaves. */
    if (!is_swap(producer) || is_member(region, input_of(producer, 0)->producer))
        return -1;
    return !read_as_it_is;
}

static bool is_worth_moving(const Region *region)
{
    double saved = 0;
    for (size_t i = 0; i < region->values.count; i++) {
        const Value *value = region->values.at[i];
        saved += saving_on(region, value) * (double)MAX(static_dim(value, -1), 1);
    }
    return saved > 0;
}

/* Each old value becomes a Transpose of its twin. Normalization then cancels or prunes those. */
static void move_node(Region *region, Node *node)
{
    Match *m = region->m;
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    emit_before(m, node);
    for (int i = 0; i < node->n_inputs; i++) {
        inputs[i] = input_of(node, i);
        if (!holds_tokens(inputs[i]))
            continue;
        void **twin = map_pointer_slot(m->job, &region->twins, inputs[i]);
        if (*twin == inputs[i])
            *twin = emit_transpose(m, inputs[i], TOKENS_RANK, SWAP);
        inputs[i] = *twin;
    }
    const Node *moved = emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS);
    for (int i = 0; i < node->n_outputs; i++) {
        if (!node->outputs[i])
            continue;
        *map_pointer_slot(m->job, &region->twins, node->outputs[i]) = moved->outputs[i];
        replace(m, node->outputs[i], emit_transpose(m, moved->outputs[i], TOKENS_RANK, SWAP));
    }
}

/* The first attempt is at the region before the swap, the second at the one after it. */
static bool rewrite(Match *m)
{
    if (!is_swap(m->root) || !result_of(m)->uses)
        return false;
    Node *start = m->attempt ? result_of(m)->uses->user : input_of(m->root, 0)->producer;
    if (MEMO_FIND(m->memo, TokensWeighed, start))
        return false;
    Region region = {.m = m};
    flood(&region, start);
    if (!is_worth_moving(&region))
        return false;
    nodes_sort(&region.nodes);
    for (size_t i = 0; i < region.nodes.count; i++)
        move_node(&region, region.nodes.at[i]);
    return true;
}

const Rule rule_token_order = {
    .name = "token-order",
    .summary = "Removes Transposes that swap the batch and sequence axes",
    .stage = STAGE_LAYOUT,
    .starts = {OP_Transpose},
    .fallbacks = 1,
    .is_cleanup = true,
    .rewrite = rewrite,
};
