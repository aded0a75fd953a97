/* MultiHeadAttention(x Wq + b, k, v, scale=s)  =>  MultiHeadAttention(x sWq + sb, k, v, scale=1)
 *
 * The CPU provider has a matrix-vector kernel for one query, but takes it only for a product that
 * is not scaled. A first step gains nothing by that. It gets the same weights all the same, so that
 * the steps can go on sharing them. */
#include <math.h>

#include "rules/generation/cross_attention.h"
#include "rules/rules.h"

#define MAX_PATH 12 /* nodes from a projection to its attention */

static bool reads_cache(const Node *node)
{
    const Value *keys = input_of(node, MHA_KEY);
    return input_of(node, MHA_PAST_KEY) || (keys && rank_of(keys) == 4 && !keys->producer);
}

static bool has_cache(const Graph *graph);

static bool bodies_have_cache(const Node *node)
{
    bool found = false;
    for (int i = 0; i < node->n_bodies; i++)
        found = found || has_cache(node->bodies[i]);
    return found;
}

static bool has_cache(const Graph *graph)
{
    FOR_NODES (node, graph) {
        if (node->op == OP_MultiHeadAttention ? reads_cache(node) || returned_cache(node, MHA_KEY)
                                              : bodies_have_cache(node))
            return true;
    }
    return false;
}

/* The graph, or the If that it is a branch of. */
static bool is_decoder(Match *m)
{
    typedef struct {
        bool is_known, has_cache;
    } Decoder;
    Decoder *decoder = MEMO(m->job, m->memo, Decoder, m->root->graph);
    const Node *owner = m->root->graph->owner;
    if (!decoder->is_known)
        *decoder = (Decoder){true, owner ? bodies_have_cache(owner) : has_cache(m->root->graph)};
    return decoder->has_cache;
}

static bool can_scale(const Value *value)
{
    return value->tensor && value->tensor->count && tensor_can_derive(value->tensor);
}

/* The input whose factor reaches the result, once that of an added constant does too; or -1. */
static int linear_input(const Node *node)
{
    if (node->op == OP_Add)
        return can_scale(input_of(node, 0)) ? 1 : can_scale(input_of(node, 1)) ? 0 : -1;
    bool is_linear = op_has(node->op, RESHAPES) || node->op == OP_Transpose ||
                     node->op == OP_ContribRotary || node->op == OP_RotaryEmbedding;
    return is_linear ? 0 : -1;
}

/* The only use that reads more than its shape, or NULL. */
static const Use *sole_reading(const Value *value)
{
    const Use *found = NULL;
    FOR_USES (use, value) {
        if (use->user->op == OP_Shape)
            continue;
        if (found)
            return NULL;
        found = use;
    }
    return found;
}

/* What this rule would move out of the node; 1 for nothing. */
static float movable_scale(const Node *node)
{
    if (node->op != OP_MultiHeadAttention || input_of(node, MHA_BIAS) || !input_of(node, MHA_KEY) ||
        input_of(node, MHA_QUERY)->type != DT_FLOAT)
        return 1;
    float scale = attr_float(node, "scale", 0);
    return isnormal(scale) && fabsf(scale) < 1 ? scale : 1;
}

/* That of the attention whose queries the product makes, and nothing else. */
static float scale_after(const Node *product)
{
    const Use *use = sole_reading(product->outputs[0]);
    for (int i = 0; use && i < MAX_PATH && use - use->user->inputs == linear_input(use->user); i++)
        use = sole_reading(use->user->outputs[0]);
    return use && use == &use->user->inputs[MHA_QUERY] ? movable_scale(use->user) : 1;
}

/* Any other reader would keep a second copy alive. */
static bool makes_only_queries(Match *m, const Value *weights, float scale)
{
    FOR_USES (use, weights) {
        job_tick(m->job);
        if (use->user->op != OP_MatMul || use != &use->user->inputs[MATMUL_WEIGHTS] ||
            scale_after(use->user) != scale)
            return false;
    }
    return true;
}

static Node *step_back(const Node *node, int input)
{
    return input < 0 ? NULL : input_of(node, input)->producer;
}

static const Node *find_projection(Match *m, float scale)
{
    const Node *node = step_back(m->root, MHA_QUERY);
    for (int i = 0; node && node->op != OP_MatMul && i < MAX_PATH; i++)
        node = step_back(node, linear_input(node));
    const Value *weights = node && node->op == OP_MatMul ? input_of(node, MATMUL_WEIGHTS) : NULL;
    return weights && can_scale(weights) && makes_only_queries(m, weights, scale) ? node : NULL;
}

static void scale_input(Match *m, Node *node, int index, Value *factor)
{
    const Value *old = input_of(node, index);
    Value *scaled = constant(m, tensor_scale_rows(old->tensor, factor->tensor));
    scaled->name = scaled->name ? scaled->name : old->name;
    replace_input(m, node, index, scaled);
}

static void scale_projection(Match *m, Value *factor)
{
    Node *node = step_back(m->root, MHA_QUERY);
    for (; node->op != OP_MatMul; node = step_back(node, linear_input(node))) {
        if (node->op == OP_Add)
            scale_input(m, node, !linear_input(node), factor);
    }
    scale_input(m, node, MATMUL_WEIGHTS, factor);
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    float scale = movable_scale(node);
    if (scale == 1 || node->n_outputs > MHA_SCORES || !is_decoder(m))
        return false;
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = input_of(node, i);
    Value *factor = constant_scalar(m, DT_FLOAT, scale);
    if (find_projection(m, scale))
        scale_projection(m, factor);
    else if (reads_cache(node) && static_dim(inputs[MHA_QUERY], 1) <= 1)
        inputs[MHA_QUERY] = emit_binary(m, OP_Mul, inputs[MHA_QUERY], factor);
    else
        return false;
    const Node *unscaled =
        emit_copy(m, node, (Inputs){node->n_inputs, inputs}, ATTRS(FLOAT_ATTR("scale", 1)));
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i])
            replace(m, node->outputs[i], unscaled->outputs[i]);
    }
    return true;
}

static bool suits(const Target *target)
{
    return target->provider->slows_scaled_query;
}

const Rule rule_query_scale = {
    .name = "query-scale",
    .summary = "Folds a decoder's attention scale into its query weights",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_MultiHeadAttention},
    .needs = OP_MultiHeadAttention,
    .is_cleanup = true,
    .suits = suits,
    .rewrite = rewrite,
};
