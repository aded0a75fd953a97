#include "rules/generation/cross_attention.h"

#define MAX_READERS 64 /* of a cache; each site searches them all */

static const int heads_first[] = {0, 2, 1, 3};

/* The [batch, keys, width] of which this is [batch, heads, keys, size], or NULL. */
static Value *before_split(const Value *cache)
{
    const Node *transpose = made_by(cache, OP_Transpose);
    int perm[MAX_RANK];
    if (!transpose || rank_of(cache) != 4 || !transpose_perm(transpose, perm) ||
        memcmp(perm, heads_first, sizeof heads_first) != 0)
        return NULL;
    const Node *reshape = made_by(input_of(transpose, 0), OP_Reshape);
    Value *merged = reshape ? input_of(reshape, 0) : NULL;
    bool splits = merged && rank_of(merged) == 3 &&
                  sym_equal(dim_of(merged, 0), dim_of(cache, 0)) &&
                  sym_equal(dim_of(merged, 1), dim_of(cache, 2));
    return splits ? merged : NULL;
}

static Value *returned_split(const Value *merged)
{
    if (merged->n_uses > MAX_READERS)
        return NULL;
    FOR_USES (use, merged) {
        const Node *next = use->user->op == OP_Reshape ? sole_user(use->user->outputs[0]) : NULL;
        Value *cache = next ? output_of(next, 0) : NULL;
        if (cache && value_is_output(cache) && before_split(cache) == merged)
            return cache;
    }
    return NULL;
}

Value *returned_cache(const Node *attention, int operand)
{
    Value *given = input_of(attention, operand);
    Value *present = output_of(attention, operand == MHA_KEY ? MHA_PRESENT_KEY : MHA_PRESENT_VALUE);
    if (!given)
        return NULL;
    if (present || rank_of(given) == 4)
        return value_is_output(present ? present : given) ? (present ? present : given) : NULL;
    return returned_split(given);
}

static bool is_model_input(const Value *value)
{
    return value && value->graph && !value->producer && !value->graph->owner;
}

/* Each query row stands alone in it, and its keys and values may have their heads first. */
static bool is_plain_attention(const Node *node)
{
    if (node->op != OP_MultiHeadAttention)
        return false;
    const Value *query = input_of(node, MHA_QUERY), *padding = input_of(node, MHA_PADDING),
                *bias = input_of(node, MHA_SCORE_BIAS);
    return query->type == DT_FLOAT && rank_of(query) == 3 && input_of(node, MHA_KEY) &&
           input_of(node, MHA_VALUE) && node->n_inputs <= MHA_PAST_KEY &&
           node->n_outputs <= MHA_SCORES && !input_of(node, MHA_BIAS) &&
           !attr_int(node, "unidirectional", 0) && (!padding || rank_of(padding) == 2) &&
           (!bias || rank_of(bias) == 4);
}

static bool read_projection(const Node *attention, int operand, StateProjection *projection)
{
    Value *cache = returned_cache(attention, operand), *merged = input_of(attention, operand);
    merged = rank_of(merged) == 4 ? before_split(merged) : merged;
    if (!cache || !merged || cache->graph != attention->graph || static_dim(cache, 3) <= 0 ||
        static_dim(cache, 1) != attr_int(attention, "num_heads", 0))
        return false;
    Node *add = made_by(merged, OP_Add);
    Value *bias = add ? input_of(add, !input_of(add, 0)->tensor) : NULL;
    if (bias && (!bias->tensor || rank_of(bias) != 1))
        return false;
    Node *product = made_by(add ? other_input(add, bias) : merged, OP_MatMul);
    if (!product || product->graph != attention->graph)
        return false;
    const Value *states = input_of(product, MATMUL_X), *weights = input_of(product, MATMUL_WEIGHTS);
    *projection = (StateProjection){product, add, bias, cache};
    return weights->tensor && rank_of(weights) == 2 && is_model_input(states) &&
           rank_of(states) == 3;
}

/* The states of a site, or NULL. Self-attention has as many keys as queries. */
static Value *read_site(Node *node, ProjectingSite *site)
{
    site->attention = node;
    if (!is_plain_attention(node) || !read_projection(node, MHA_KEY, &site->of[CACHE_KEYS]) ||
        !read_projection(node, MHA_VALUE, &site->of[CACHE_VALUES]))
        return NULL;
    Value *states = input_of(site->of[CACHE_KEYS].product, MATMUL_X);
    bool is_cross = states == input_of(site->of[CACHE_VALUES].product, MATMUL_X) &&
                    site->of[CACHE_KEYS].cache != site->of[CACHE_VALUES].cache &&
                    !sym_equal(dim_of(states, 1), dim_of(input_of(node, MHA_QUERY), 1));
    return is_cross ? states : NULL;
}

FirstStep read_first_step(Job *job, const Graph *graph)
{
    FirstStep step = {0};
    FOR_NODES (node, graph) {
        ProjectingSite site;
        Value *states = read_site(node, &site);
        step.states = step.states ? step.states : states;
        if (states && states == step.states)
            PUSH(job, &step.sites, site);
        step.has_other_states |= states && states != step.states;
    }
    return step;
}

bool reads_stored_states(const Node *node)
{
    if (!is_plain_attention(node) || node->n_outputs > 1)
        return false;
    const Value *keys = input_of(node, MHA_KEY), *values = input_of(node, MHA_VALUE);
    return is_model_input(keys) && is_model_input(values) && rank_of(keys) == 4 &&
           rank_of(values) == 4;
}

bool need_steps_opset(Match *m)
{
    enum { INTEGER_MAX_OPSET = 13 };
    need_opset(m, INTEGER_MAX_OPSET, "Max and ReduceMax of integers");
    return m->target->opset >= INTEGER_MAX_OPSET;
}

/* 0 for each row that equals the one before, and else its index. A NaN equals nothing. */
static Value *emit_starts(Match *m, Value *states, Value *rows)
{
    Value *zero = constant_scalar(m, DT_INT64, 0), *one = constant_scalar(m, DT_INT64, 1);
    Value *previous = emit_binary(m, OP_Max, emit_binary(m, OP_Sub, rows, one), zero);
    Value *change = emit_binary(m, OP_Sub, states, emit_binary(m, OP_Gather, states, previous));
    Value *distance = emit_on_axes(m, OP_ReduceSum, emit_unary(m, OP_Abs, change),
                                   1U << 1 | 1U << 2, INT_ATTR("keepdims", 0));
    Value *is_equal = emit_binary(m, OP_Equal, distance, constant_scalar(m, states->type, 0));
    return emit(m, OP_Where, IN(is_equal, zero, rows), NO_ATTRS);
}

Runs emit_runs(Match *m, Value *states)
{
    Value *zero = constant_scalar(m, DT_INT64, 0), *one = constant_scalar(m, DT_INT64, 1);
    offer_sizes(m, states);
    Value *batch = emit_size(m, dim_of(states, 0));
    Value *rows = emit(m, OP_Range, IN(zero, batch, one), NO_ATTRS);
    /* The greatest length that divides the batch and each start. */
    Value *lengths = emit_binary(m, OP_Add, rows, one);
    Value *starts = emit_on_axes(m, OP_Unsqueeze, emit_starts(m, states, rows), 1U << 1, (Attr){0});
    Value *misfit = emit_on_axes(m, OP_ReduceSum, emit_binary(m, OP_Mod, starts, lengths), 1U << 0,
                                 INT_ATTR("keepdims", 0));
    misfit = emit_binary(m, OP_Add, misfit, emit_binary(m, OP_Mod, batch, lengths));
    Value *fits = emit_binary(m, OP_Equal, misfit, zero);
    Value *length =
        emit_total(m, OP_ReduceMax, emit(m, OP_Where, IN(fits, lengths, one), NO_ATTRS));
    Value *firsts = emit(m, OP_Range, IN(zero, batch, length), NO_ATTRS);
    return (Runs){rows, length, emit_binary(m, OP_Gather, states, firsts)};
}

Value *emit_cache(Match *m, const StateProjection *projection, Value *states)
{
    const Value *cache = projection->cache;
    Value *merged = emit_like(m, OP_MatMul, projection->product,
                              IN(states, input_of(projection->product, MATMUL_WEIGHTS)), NO_ATTRS);
    claim(m, projection->product);
    if (projection->add) {
        merged = emit_like(m, OP_Add, projection->add, IN(merged, projection->bias), NO_ATTRS);
        claim(m, projection->add);
    }
    if (made_by(cache, OP_Transpose)) {
        claim(m, cache->producer);
        claim(m, input_of(cache->producer, 0)->producer);
    }
    const int64_t split[] = {0, 0, static_dim(cache, 1), static_dim(cache, 3)};
    return emit_transpose(m, emit_binary(m, OP_Reshape, merged, constant_ints(m, 4, split)), 4,
                          heads_first);
}
