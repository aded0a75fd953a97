/* exp(x - max x) / sum(exp(x - max x))  =>  Softmax, which JAX exports spell out */
#include <math.h>

#include "rules/rules.h"

#define MAX_STEPS 4

enum { X = 1, MAXIMA, POWERS, SUMS };

/* The operand of a node that leaves each number where it is; else NULL. */
static const Value *passed_on(const Node *node)
{
    if (node->op != OP_Max || node->n_inputs != 2)
        return op_has(node->op, RESHAPES) ? input_of(node, 0) : NULL;
    int floor = is_scalar(input_of(node, 1), -INFINITY);
    return is_scalar(input_of(node, floor), -INFINITY) ? input_of(node, !floor) : NULL;
}

/* The one axis along which `value` is this reduction of `rows`, and is spread again; or -1. */
static int reduced_axis(Match *m, const Value *value, Op op, const Value *rows)
{
    Node *spread = made_by(value, OP_Expand), *node;
    unsigned axes;
    if (spread) {
        claim(m, spread);
        value = input_of(spread, 0);
    }
    Shape kept = shape_of(rows), given = shape_of(value);
    for (int step = 0; value && (node = value->producer) && step <= MAX_STEPS; step++) {
        claim(m, node);
        if (node->op == op && input_of(node, 0) == rows && reduced_axes(node, &axes) &&
            __builtin_popcount(axes) == 1) {
            kept.dim[__builtin_ctz(axes)] = size_of(m, 1);
            return shape_equal(&kept, &given) ? __builtin_ctz(axes) : -1;
        }
        value = passed_on(node);
    }
    return -1;
}

static bool rewrite(Match *m)
{
    Value *x = m->slot[X];
    if (!same_shape(x, m->slot[POWERS]) || !same_shape(x, result_of(m)))
        return false;
    int axis = reduced_axis(m, m->slot[MAXIMA], OP_ReduceMax, x);
    if (axis < 0 || axis != reduced_axis(m, m->slot[SUMS], OP_ReduceSum, m->slot[POWERS]))
        return false;
    if (axis != rank_of(x) - 1)
        need_opset(m, 13, "a Softmax over one axis that is not the last");
    Node *fused = emit_fused(m, OP_Softmax, IN(x), ATTRS(INT_ATTR("axis", axis)), 1);
    return replace(m, result_of(m), fused->outputs[0]);
}

static const Pat powers[] = CHOICES(AS(POWERS, Exp, OP(Sub, VAR(X), VAR(MAXIMA))));
static const Pat pattern = OP(Div, ONE_OF(powers), VAR(SUMS));

const Rule rule_softmax = {
    .name = "softmax",
    .summary = "Fuses Exp, ReduceSum and Div into Softmax",
    .stage = STAGE_LOCAL,
    .starts = {OP_Div},
    .pattern = &pattern,
    .rewrite = rewrite,
};
