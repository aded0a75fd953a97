/* Where a value may hold faults. */
#include "facts/poles.h"
#include "rules/convolution/spread.h"
#include "weights/survey.h"

#define LEAST_FILL 1e4F

typedef struct {
    Faults faults;
} Traced;

static Faults faults_of_tensor(const Tensor *tensor)
{
    if (tensor->type != DT_FLOAT)
        return FAULTS_ANYWHERE;
    return tensor_magnitude(tensor) < LEAST_FILL ? FAULTS_NOWHERE : FAULTS_ANYWHERE;
}

Faults faults_of(Job *job, Memo *traced, const Value *value)
{
    if (!value || (value->type && !dtype_is_float(value->type)))
        return FAULTS_NOWHERE;
    const Traced *known = MEMO_FIND(traced, Traced, value);
    if (known || !value->tensor)
        return known ? known->faults : FAULTS_ANYWHERE;
    return MEMO(job, traced, Traced, value)->faults = faults_of_tensor(value->tensor);
}

bool has_one_position(const Value *value, int rank)
{
    bool one = rank_of(value) >= 0 && rank > 2;
    for (int from_end = 1; one && from_end <= MIN(rank - 2, rank_of(value)); from_end++)
        one = static_dim(value, -from_end) == 1;
    return one;
}

static Faults worst_operand(Memo *traced, const Node *node)
{
    Faults worst = FAULTS_NOWHERE;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *operand = input_of(node, i);
        if (!operand || (operand->tensor && op_input(node->op, i).role == INPUT_WEIGHT))
            continue;
        Faults faults = faults_of(node->graph->model->job, traced, operand);
        if (op_has(node->op, ELEMENTWISE) && has_one_position(operand, rank_of(node->outputs[0])))
            faults = MIN(faults, FAULTS_IN_PLANES);
        worst = MAX(worst, faults);
    }
    return worst;
}

bool normalizes_planes(const Node *node)
{
    return node->op == OP_InstanceNormalization || node->op == OP_GroupNormalization;
}

/* Exporters write a group norm as an InstanceNormalization of [batch, groups, the rest]. */
static bool regroups_norm(const Node *node)
{
    const Node *norm = op_has(node->op, RESHAPES) ? input_of(node, 0)->producer : NULL;
    if (!norm || !normalizes_planes(norm))
        return false;
    const Value *groups = norm->outputs[0], *result = node->outputs[0];
    int64_t n_groups = static_dim(groups, 1), n_channels = static_dim(result, 1);
    return sym_equal(dim_of(groups, 0), dim_of(result, 0)) && n_groups > 0 && n_channels > 0 &&
           n_channels % n_groups == 0;
}

/* x - mean(x), over all positions. */
static bool centres_planes(const Node *node)
{
    const Node *mean = node->op == OP_Sub ? made_by(input_of(node, 1), OP_ReduceMean) : NULL;
    const Value *x = input_of(node, 0);
    return mean && input_of(mean, 0) == x && rank_of(mean->outputs[0]) == rank_of(x) &&
           has_one_position(mean->outputs[0], rank_of(x));
}

bool has_pole_by_position(const Node *node)
{
    if (!has_pole(node))
        return false;
    const Value *operand = node->op == OP_Div ? input_of(node, DIV_DIVISOR) : node->outputs[0];
    return !op_has(node->op, ELEMENTWISE) || !has_one_position(operand, rank_of(node->outputs[0]));
}

static Faults faults_of_result(Memo *traced, const Node *node)
{
    if (node->op == OP_Unknown || node->n_bodies)
        return FAULTS_ANYWHERE;
    const Tensor *fill = node->op == OP_ConstantOfShape ? attr_tensor(node, "value") : NULL;
    if (fill)
        return faults_of_tensor(fill);
    if (normalizes_planes(node) || regroups_norm(node) || centres_planes(node))
        return FAULTS_IN_PLANES;
    if (has_pole_by_position(node))
        return FAULTS_ANYWHERE;
    Faults worst = worst_operand(traced, node);
    worst = has_pole(node) ? MAX(worst, FAULTS_IN_PLANES) : worst;
    bool keeps_planes = op_has(node->op, ELEMENTWISE) && node->op != OP_Where;
    for (int i = 0; keeps_planes && i < node->n_inputs; i++) {
        const Value *operand = input_of(node, i); /* of a lower rank, its planes lie otherwise */
        keeps_planes = !operand || operand->tensor ||
                       rank_of(operand) == rank_of(node->outputs[0]) ||
                       has_one_position(operand, rank_of(node->outputs[0]));
    }
    return worst && !keeps_planes ? FAULTS_ANYWHERE : worst;
}

void trace_faults(Memo *traced, const Graph *graph)
{
    Job *job = graph->model->job;
    FOR_NODES (node, graph) {
        job_tick(job);
        for (int i = 0; i < node->n_bodies; i++)
            trace_faults(traced, node->bodies[i]);
        Faults faults = output_of(node, 0) ? faults_of_result(traced, node) : FAULTS_ANYWHERE;
        for (int i = 0; i < node->n_outputs; i++) {
            const Value *output = node->outputs[i];
            if (output)
                MEMO(job, traced, Traced, output)->faults = faults;
        }
    }
}
