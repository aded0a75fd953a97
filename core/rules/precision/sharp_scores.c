#include "rules/precision/sharp_scores.h"

#include <math.h>

#include "rules/precision/downstream.h"
#include "rules/precision/estimate.h"
#include "rules/precision/weights.h"

/* Logits of this usual size can share an offset of hundreds, where float16 has steps of 1/4 or
 * more. */
#define SHARP_LOGITS_FROM 16

typedef double Sharpness;

static int64_t head_size_of(const Node *attention)
{
    bool is_projected = attention->op == OP_ContribAttention || !input_of(attention, MHA_KEY);
    const Value *rows = is_projected ? output_of(attention, 0) : input_of(attention, 0);
    int64_t heads = attr_int(attention, "num_heads", attr_int(attention, "q_num_heads", 1));
    if (!rows || rank_of(rows) < 1 || heads < 1)
        return 0;
    return static_dim(rows, -1) / (rank_of(rows) == 3 ? heads : 1);
}

static Sharpness of_fused(Match *m, const Node *attention)
{
    double terms =
        estimate_of_heads(m, attention, 0).usual * estimate_of_heads(m, attention, 1).usual;
    double scale = fabsf(attr_float(attention, "scale", 0));
    return scale != 0 ? terms * scale * sqrt((double)MAX(head_size_of(attention), 0)) : terms;
}

/* The user of the value, if that multiplies or divides it. */
static const Node *scaling_of(const Value *value)
{
    const Node *user = sole_user(value);
    return user && (user->op == OP_Mul || user->op == OP_Div) ? user : NULL;
}

/* Of queries times keys, and the scalars after it. */
static Sharpness of_spelled_out(Match *m, const Node *node)
{
    Value *queries = input_of(node, 0), *keys = input_of(node, 1);
    if (weights_constant(keys) || rank_of(queries) < 1 || !output_of(node, 0) ||
        !makes_scores(node))
        return 0;
    Sharpness scores = estimate_of(m, queries).usual * estimate_of(m, keys).usual *
                       sqrt((double)MAX(static_dim(queries, -1), 0));
    for (const Node *scaling; scores > 0 && (scaling = scaling_of(node->outputs[0]));
         node = scaling) {
        Number factor;
        if (!scalar_of(other_input(scaling, node->outputs[0]), &factor) || factor == 0)
            return 0;
        scores *= fabs((double)(scaling->op == OP_Div ? 1 / factor : factor));
    }
    return scores;
}

/* Where attention is not fused, the nodes that mask its scores and the Softmax belong to it. */
static void mark_up_to_softmax(Match *m, const Node *node, Sharpness scores)
{
    while (node && output_of(node, 0) && !MEMO_FIND(m->memo, Sharpness, node)) {
        *MEMO(m->job, m->memo, Sharpness, node) = scores;
        node = op_has(node->op, BOUNDED) ? NULL : sole_user(node->outputs[0]);
        node = node && !multiplies(node) ? node : NULL;
    }
}

static void mark_producers(Match *m, const Node *node, int n_inputs, Sharpness scores)
{
    for (int i = 0; i < n_inputs; i++) {
        const Value *input = input_of(node, i);
        const Node *producer = input && dtype_is_float(input->type) ? input->producer : NULL;
        if (producer)
            *MEMO(m->job, m->memo, Sharpness, producer) = scores;
    }
}

static void mark_attention(Match *m, const Node *node)
{
    Sharpness scores = op_has(node->op, ATTENDS) ? of_fused(m, node)
                       : node->op == OP_MatMul   ? of_spelled_out(m, node)
                                                 : 0;
    if (!(scores >= m->target->provider->sharp_scores_from))
        return;
    if (node->op == OP_MatMul)
        mark_up_to_softmax(m, node, scores);
    else
        *MEMO(m->job, m->memo, Sharpness, node) = scores;
    if (node->op != OP_ContribAttention)
        mark_producers(m, node, 2, scores);
}

static void mark_logits(Match *m, const Node *node)
{
    Value *logits = is_product(node) ? output_of(node, 0) : NULL;
    Sharpness scores = logits && value_is_output(logits) ? estimate_of(m, logits).usual : 0;
    if (scores >= SHARP_LOGITS_FROM)
        *MEMO(m->job, m->memo, Sharpness, node) = scores;
}

static void mark_graph(Match *m, const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(m->job);
        mark_attention(m, node);
        mark_logits(m, node);
    }
    for (const Node *node = graph->exit; node; node = node->previous) {
        const Sharpness *scores = MEMO_FIND(m->memo, Sharpness, node);
        if (scores && !multiplies(node))
            mark_producers(m, node, node->n_inputs, *scores);
    }
}

double sharp_scores_of_root(Match *m)
{
    typedef bool Marked;
    Marked *marked = MEMO(m->job, m->memo, Marked, m->root->graph);
    if (!*marked)
        mark_graph(m, m->root->graph);
    *marked = true;
    const Sharpness *scores = MEMO_FIND(m->memo, Sharpness, m->root);
    return scores ? *scores : 0;
}
