#include "probe/decisions.h"

#define FEWEST_PADDED_ROWS 10

Decision decision_of(const Map *decisions, const Value *value)
{
    const Decision *known = map_pointer_get(decisions, value);
    return known ? *known : (Decision){0};
}

static Decision join(Decision a, Decision b)
{
    bool b_is_later = !a.selector || (b.selector && b.selector->position > a.selector->position);
    Decision later = b_is_later ? b : a;
    return (Decision){a.is_decided || b.is_decided, later.selector, later.rows,
                      a.suppresses || b.suppresses, a.count_varies || b.count_varies};
}

static bool reads_floats(const Node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && !input->tensor && (dtype_is_float(input->type) || !input->type))
            return true;
    }
    return false;
}

static bool decides(const Node *node)
{
    const Value *output = output_of(node, 0);
    return output && !node->n_bodies && reads_floats(node) &&
           (op_has(node->op, ROUNDS) || node->op == OP_TopK || node->op == OP_Sign ||
            node->op == OP_Hardmax || node->op == OP_Bernoulli || !dtype_is_float(output->type));
}

static const Sym *rows_of(const Node *selector)
{
    const Value *rows = output_of(selector, selector->op == OP_TopK && !output_of(selector, 0));
    int64_t axis =
        selector->op == OP_NonZero ? 1 : attr_int(selector, "axis", -(selector->op == OP_TopK));
    axis = rows ? normal_axis(axis, rank_of(rows)) : -1;
    return axis < 0 ? NULL : dim_of(rows, (int)axis);
}

/* The first axis is tried last, as it is mostly the batch. */
static int axis_with(const Value *value, const Sym *rows)
{
    for (int i = 1; rows && i <= rank_of(value); i++) {
        if (sym_equal(dim_of(value, i % rank_of(value)), rows))
            return i % rank_of(value);
    }
    return -1;
}

/* Rows may be cut or padded. Once they are reduced, a later axis of that size is another one. */
static const Sym *rows_after(const Node *node, const Sym *rows)
{
    const Value *input = input_of(node, 0), *output = output_of(node, 0);
    int axis = input && output ? axis_with(input, rows) : -1;
    if (axis < 0 || axis_with(output, rows) >= 0)
        return rows;
    if (node->op == OP_Slice || node->op == OP_Pad)
        return dim_of(output, axis);
    return op_has(node->op, REDUCES) && rank_of(output) >= 0 ? NULL : rows;
}

static bool selects(const Node *node)
{
    return node->op == OP_TopK || node->op == OP_NonMaxSuppression || node->op == OP_NonZero ||
           node->op == OP_Compress;
}

static void follow_graph(const Graph *graph, Map *decisions);

static Decision decision_at(const Node *node, Map *decisions)
{
    Decision decision = {.is_decided = decides(node),
                         .count_varies = node->n_bodies || node->op == OP_Unknown ||
                                         (selects(node) && node->op != OP_TopK)};
    for (int i = 0; i < node->n_inputs; i++) {
        Decision operand = decision_of(decisions, input_of(node, i));
        operand.count_varies |= operand.is_decided && op_input(node->op, i).role >= INPUT_LENGTH;
        decision = join(decision, operand);
    }
    for (int i = 0; i < node->n_bodies; i++) {
        follow_graph(node->bodies[i], decisions);
        decision = join(decision, decision_at(node->bodies[i]->exit, decisions));
    }
    decision.suppresses |= node->op == OP_NonMaxSuppression;
    decision.rows = rows_after(node, decision.rows);
    if (decision.is_decided && selects(node)) {
        decision.selector = node;
        decision.rows = rows_of(node);
    }
    return decision;
}

static void follow_graph(const Graph *graph, Map *decisions)
{
    Job *job = graph->model->job;
    FOR_NODES (node, graph) {
        job_tick(job);
        if (node->op == OP_Shape || node->op == OP_Size)
            continue;
        Decision decision = decision_at(node, decisions);
        for (int i = 0; decision.is_decided && i < node->n_outputs; i++) {
            if (node->outputs[i])
                *map_pointer_slot(job, decisions, node->outputs[i]) = CLONE(job, &decision);
        }
    }
}

Map decisions_of(const Graph *graph)
{
    Map decisions = {0};
    follow_graph(graph, &decisions);
    return decisions;
}

static bool is_input_size(const Graph *graph, const Sym *size)
{
    for (size_t i = 0; i < graph->inputs.count; i++) {
        for (int axis = 0; axis < rank_of(graph->inputs.at[i]); axis++) {
            if (sym_equal(dim_of(graph->inputs.at[i], axis), size))
                return true;
        }
    }
    return false;
}

/* Detections may have been joined, cut or padded since, and then have a count of their own. */
int selected_axis(const Value *value, Decision decision)
{
    if (axis_with(value, decision.rows) >= 0)
        return axis_with(value, decision.rows);
    for (int axis = 0; decision.suppresses && axis < rank_of(value); axis++) {
        if (static_dim(value, axis) < 0 && !is_input_size(value->graph, dim_of(value, axis)))
            return axis;
    }
    if (decision.suppresses && static_dim(value, 1) >= FEWEST_PADDED_ROWS)
        return 1;
    return decision.suppresses && rank_of(value) < 0 ? 0 : -1;
}
