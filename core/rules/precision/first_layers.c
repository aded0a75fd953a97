#include "rules/precision/first_layers.h"

#define FIRST_LAYERS 4 /* a stem and one residual block */
#define LONG_SUM 256   /* in which the errors average out */

/* The most layers on a path from an input to a value, up to FIRST_LAYERS. */
typedef int Depth;

static Depth recorded(const Match *m, const Value *value)
{
    const Depth *depth = value ? MEMO_FIND(m->job_memo, Depth, value) : NULL;
    return depth ? *depth : 0;
}

static bool looks_up(const Node *node)
{
    const Value *table = node->op == OP_Gather ? input_of(node, GATHER_DATA) : NULL;
    return table && table->tensor && rank_of(table) == 2 && table->type != DT_INT64;
}

/* What attention or an embedding table gives is no image. */
static Depth depth_of_results(const Match *m, const Node *node, Depth operands)
{
    if (node->op == OP_Shape || node->op == OP_Size)
        return 0;
    if (op_has(node->op, ATTENDS) || looks_up(node))
        return FIRST_LAYERS;
    for (int i = 0; i < node->n_bodies; i++) {
        const Node *exit = node->bodies[i]->exit;
        for (int k = 0; k < exit->n_inputs; k++)
            operands = MAX(operands, recorded(m, input_of(exit, k)));
    }
    return MIN(operands + op_has(node->op, MULTIPLIES), FIRST_LAYERS);
}

static void measure(Match *m, const Graph *graph, Depth inputs)
{
    for (size_t i = 0; i < graph->inputs.count; i++)
        *MEMO(m->job, m->job_memo, Depth, graph->inputs.at[i]) = inputs;
    FOR_NODES (node, graph) {
        job_tick(m->job);
        Depth operands = 0;
        for (int i = 0; i < node->n_inputs; i++)
            operands = MAX(operands, recorded(m, input_of(node, i)));
        for (int i = 0; i < node->n_bodies; i++)
            measure(m, node->bodies[i], operands);
        Depth results = depth_of_results(m, node, operands);
        for (int i = 0; i < node->n_outputs; i++)
            *MEMO(m->job, m->job_memo, Depth, node->outputs[i]) = results;
    }
}

bool need_later_layer(Match *m, const Node *node)
{
    typedef Depth Place; /* of a Conv, counting from 1; beyond FIRST_LAYERS for a later one */
    if (node->op != OP_Conv)
        return true;
    if (!MEMO_FIND(m->job_memo, Depth, node->outputs[0]))
        measure(m, m->model->graph, 0);
    Place *place = MEMO(m->job, m->job_memo, Place, node);
    if (!*place)
        *place = recorded(m, input_of(node, CONV_X)) + 1;
    const Value *weights = input_of(node, CONV_WEIGHTS);
    bool is_short = static_count(weights) / static_dim(weights, 0) < LONG_SUM;
    if (*place > (is_short ? FIRST_LAYERS : 1))
        return true;
    decline(m, WHY_RANGE, "it is one of the first layers, which lose most by rounding");
    return advise(m, "nothing needs to change: it holds few of the weights");
}
