#include "rules/precision/raw.h"

#include "rules/precision/downstream.h"

typedef struct {
    Rawness rawness;
    bool is_activation; /* it was computed by a product or a table */
} Origin;

static Origin origin_of(const Match *m, const Value *value)
{
    const Origin *origin = MEMO_FIND(m->job_memo, Origin, value);
    return origin ? *origin : (Origin){0};
}

static Origin merged(Origin a, Origin b)
{
    return (Origin){MAX(a.rawness, b.rawness), a.is_activation || b.is_activation};
}

static Origin origin_of_operands(const Match *m, const Node *node)
{
    Origin origin = {0};
    for (int i = 0; i < node->n_inputs; i++) {
        InputRole role = op_input(node->op, i).role;
        if (role_shares_type(role) && role != INPUT_SCORE_BIAS)
            origin = merged(origin, origin_of(m, input_of(node, i)));
    }
    return origin;
}

static bool reads_waveform(const Node *node)
{
    return node->op == OP_Conv && rank_of(input_of(node, CONV_WEIGHTS)) == 3 &&
           static_dim(input_of(node, CONV_WEIGHTS), 1) == 1 && attr_int(node, "group", 1) == 1;
}

/* Columns that are set beside others keep their own range, unless they are attention's cache. */
static bool mixes(Match *m, const Node *node, Origin operands)
{
    return operands.is_activation &&
           (node->op != OP_Concat || downstream_of_node(m, node) & DOWNSTREAM_ATTENDED);
}

static Rawness rawness_after(const Match *m, const Node *node, Rawness rawness)
{
    if (rectifies(node))
        return RAW_SPECTRUM;
    bool scales = rawness == RAW_UNSCALED && (node->op == OP_Mul || node->op == OP_Div);
    bool normalizes =
        node->op == OP_Div && origin_of(m, input_of(node, DIV_DIVISOR)).rawness == RAW_SPECTRUM;
    return scales || normalizes || op_has(node->op, LOGARITHM) ? RAW_SCALED : rawness;
}

bool filters_signal(Match *m, const Node *product)
{
    return reads_waveform(product) || downstream_of_node(m, product) & DOWNSTREAM_RECTIFIED;
}

static Origin origin_of_results(Match *m, const Node *node)
{
    Origin operands = origin_of_operands(m, node);
    if (node->op == OP_Shape || node->op == OP_Size)
        return (Origin){0};
    if (multiplies(node)) {
        bool filters =
            operands.rawness && operands.rawness != RAW_SPECTRUM && filters_signal(m, node);
        return filters ? (Origin){RAW_FILTERED, false} : (Origin){RAW_NOT, true};
    }
    if (op_has(node->op, BOUNDED | CENTRES) || mixes(m, node, operands))
        return (Origin){RAW_NOT, operands.is_activation};
    if (operands.rawness)
        return (Origin){rawness_after(m, node, operands.rawness), false};
    bool looks_up = node->op == OP_Gather && input_of(node, GATHER_DATA)->tensor;
    return (Origin){RAW_NOT, operands.is_activation || looks_up};
}

/* A byte's range is known, and an input with a default is a weight. */
static void record(Match *m, const Value *value, Origin origin)
{
    if ((value->type && dtype_bits(value->type) <= 8) || value->initializer)
        origin.rawness = RAW_NOT;
    *MEMO(m->job, m->job_memo, Origin, value) = origin;
}

/* A loop's results may be any of its inputs, or any of its body's results. */
static Origin origin_in_bodies(const Match *m, const Node *node, int output)
{
    Origin origin = {0};
    for (int i = 0; i < node->n_bodies; i++) {
        const Node *exit = node->bodies[i]->exit;
        origin = merged(origin, node->op == OP_If ? origin_of(m, input_of(exit, output))
                                                  : origin_of_operands(m, exit));
    }
    return origin;
}

typedef Origin OperandsOrigin;

static void work_through(Match *m, const Graph *graph, Origin inputs)
{
    for (size_t i = 0; i < graph->inputs.count; i++)
        record(m, graph->inputs.at[i], inputs);
    FOR_NODES (node, graph) {
        job_tick(m->job);
        Origin operands = origin_of_operands(m, node), results = origin_of_results(m, node);
        *MEMO(m->job, m->job_memo, OperandsOrigin, node) = operands;
        for (int i = 0; i < node->n_bodies; i++)
            work_through(m, node->bodies[i], operands);
        for (int i = 0; i < node->n_outputs; i++) {
            if (node->outputs[i])
                record(m, node->outputs[i],
                       node->n_bodies ? origin_in_bodies(m, node, i) : results);
        }
    }
}

static Origin operands_of(Match *m, const Node *node)
{
    if (!MEMO_FIND(m->job_memo, OperandsOrigin, node))
        work_through(m, m->model->graph, (Origin){RAW_UNSCALED, false});
    return *MEMO(m->job, m->job_memo, OperandsOrigin, node);
}

Rawness rawness_of_operands(Match *m, const Node *node)
{
    return operands_of(m, node).rawness;
}

bool joins_activations(Match *m, const Node *node)
{
    return mixes(m, node, operands_of(m, node));
}
