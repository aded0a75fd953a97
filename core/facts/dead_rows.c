/* Where a NaN or an infinity that the graph itself makes can go. It comes from a pole, or from a
 * dead row: a row of scores that a mask makes all -inf.
 *
 * It usually reaches an output, which puts the input outside the promise. But a graph may test for
 * it or overwrite it, and the fused kernels neither make nor hide it as the original does. */
#include "facts/infer.h"

#include <float.h>
#include <math.h>

#include "facts/live_rows.h"
#include "facts/poles.h"

#define MAX_GUARD_DISTANCE 8

Reach reach_of_tensor(const Tensor *tensor)
{
    if (!tensor || !dtype_is_float(tensor->type))
        return REACH_MODERATE;
    if (tensor->bytes > SMALL_TENSOR_BYTES)
        return REACH_INFINITE;
    Number extreme = (tensor->type == DT_FLOAT16 ? 65504 : FLT_MAX) / 2;
    Reach reach = REACH_MODERATE;
    for (size_t i = 0; i < tensor->count; i++) {
        Number number = number_load(tensor->type, tensor_bytes(tensor), i);
        if (!isfinite(number))
            return REACH_INFINITE;
        reach = fabsl(number) >= extreme ? REACH_EXTREME : reach;
    }
    return reach;
}

static bool holds_floats(const Value *value)
{
    return !value->type || dtype_is_float(value->type);
}

static Reach reach_of_result(const Node *node)
{
    unsigned highest = REACH_MODERATE, sum = 0;
    for (int i = 0; i < node->n_inputs; i++) {
        unsigned reach = input_of(node, i) ? input_of(node, i)->reach : REACH_MODERATE;
        highest = MAX(highest, reach);
        sum = MIN(sum + reach, REACH_INFINITE);
    }
    switch (node->op) {
    case OP_MatMul:
    case OP_Einsum: return REACH_MODERATE;
    case OP_Add:
    case OP_Sub:
    case OP_Sum: return sum;
    case OP_Cast: return highest && node->outputs[0]->type != DT_FLOAT ? REACH_INFINITE : highest;
    case OP_ConstantOfShape: return reach_of_tensor(attr_tensor(node, "value"));
    case OP_Div: return input_of(node, 1)->tensor ? highest : REACH_INFINITE;
    case OP_Atanh:
    case OP_Log:
    case OP_Reciprocal:
    case OP_If:
    case OP_Loop:
    case OP_Scan:
    case OP_Unknown: return REACH_INFINITE;
    default: return highest;
    }
}

static bool may_have_dead_rows(const Node *node)
{
    bool fused = node->op != OP_Softmax;
    const Value *masked = fused ? input_with(node, INPUT_SCORE_BIAS) : input_of(node, 0);
    if (masked && !fused && softmax_axis(node) != rank_of(masked) - 1)
        return masked->reach == REACH_INFINITE;
    return masked && rows_may_die(masked);
}

/* Two origins meet in a new one, so that equal origins always mean the same NaNs. */
static const Node *join_origins(const Node *origin, const Node *reader, const Node *meeting)
{
    for (int i = 0; i < reader->n_inputs; i++) {
        const Node *other = input_of(reader, i) ? input_of(reader, i)->nan_origin : NULL;
        if (other)
            origin = origin && origin != other ? meeting : other;
    }
    return origin;
}

/* The Softmax whose weights these are, or NULL. */
static const Node *softmax_behind(const Value *value)
{
    const Node *node = value->producer;
    for (int i = 0;
         i < MAX_GUARD_DISTANCE && node && (node->op == OP_Cast || op_has(node->op, RESHAPES)); i++)
        node = input_of(node, 0)->producer;
    return node && node->op == OP_Softmax ? node : NULL;
}

/* Where(IsNaN(x), y, x), of an x that is never infinite. */
static bool replaces_all_nans(const Node *node)
{
    const Node *test = node->op == OP_Where ? made_by(input_of(node, 0), OP_IsNaN) : NULL;
    const Value *x = input_of(node, WHERE_ELSE);
    return test && input_of(test, 0) == x && (x->reach != REACH_INFINITE || softmax_behind(x));
}

/* As Tanh or Where can: its result then has other NaNs than its operand. */
static bool may_make_finite(const Node *node)
{
    bool scales = node->op == OP_Div && input_of(node, DIV_DIVISOR)->tensor;
    return op_has(node->op, ELEMENTWISE) && !op_has(node->op, STAYS_FINITE) && !scales;
}

static const Node *origin_of_result(const Node *node)
{
    if (replaces_all_nans(node))
        return input_of(node, WHERE_THEN)->nan_origin;
    const Node *origin = join_origins(NULL, node, node);
    if (may_have_dead_rows(node) || has_pole(node) || (origin && may_make_finite(node)))
        origin = node;
    for (int i = 0; i < node->n_bodies; i++)
        origin = join_origins(origin, node->bodies[i]->exit, node);
    return origin;
}

static bool fills_with_infinity(const Node *node)
{
    Number fill;
    for (int i = WHERE_THEN; node->op == OP_Where && i <= WHERE_ELSE; i++) {
        if (input_of(node, i) && uniform_of(input_of(node, i), &fill) && !isfinite(fill))
            return true;
    }
    return false;
}

/* In scores such a fill is a mask, and ends at their Softmax. */
static const Node *fill_origin_of_result(const Node *node)
{
    const Node *origin = fills_with_infinity(node) ? node : NULL;
    if (node->op == OP_Softmax || op_has(node->op, ATTENDS))
        return NULL;
    for (int i = 0; i < node->n_inputs; i++) {
        const Node *other = input_of(node, i) ? input_of(node, i)->fill_origin : NULL;
        if (other)
            origin = origin && origin != other ? node : other;
    }
    return origin;
}

/* IsNaN(x), x == x, a maximum, and whatever else compares. The guard right after a Softmax is part
 * of its attention, as far as its own rows go. */
static bool tests_for_earlier_nan(const Node *node)
{
    const Value *result = output_of(node, 0);
    bool tests = false;
    if (!op_has(node->op, COMPARES) &&
        !(op_has(node->op, ELEMENTWISE) && result && !holds_floats(result)))
        return false;
    for (int i = 0; i < node->n_inputs && input_of(node, i); i++) {
        const Node *softmax = node->op == OP_IsNaN ? softmax_behind(input_of(node, i)) : NULL;
        tests |= (softmax ? input_of(softmax, 0) : input_of(node, i))->nan_origin != NULL;
    }
    return tests;
}

void infer_dead_rows(Node *node)
{
    if (tests_for_earlier_nan(node))
        node->graph->model->tests_dead_rows = true;
    Reach reach = reach_of_result(node);
    const Node *origin = origin_of_result(node), *fill_origin = fill_origin_of_result(node);
    for (int i = 0; i < node->n_outputs; i++) {
        Value *output = node->outputs[i];
        if (!output)
            continue;
        output->reach = holds_floats(output) ? reach : REACH_MODERATE;
        output->nan_origin = holds_floats(output) ? origin : NULL;
        output->fill_origin = holds_floats(output) ? fill_origin : NULL;
    }
}

void describe_given_dead_rows(Graph *graph)
{
    const Node *origin = graph->owner ? join_origins(NULL, graph->owner, graph->owner) : NULL;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.at[i];
        input->reach = holds_floats(input) ? REACH_INFINITE : REACH_MODERATE;
        input->nan_origin = holds_floats(input) ? origin : NULL;
    }
}
