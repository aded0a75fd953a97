/* MatMul(Transpose(x), W)  =>  Squeeze(MatMul(Unsqueeze(Transpose(x)), W))    in float16
 *
 * ONNX Runtime 1.32's CPU provider crashes on loading such a product, in its MatmulTransposeFusion,
 * where the Transpose moves the first axis into the matrix and the operands differ in rank. Many
 * rewrites can leave one, so this runs after them all. One more axis in front costs nothing. */
#include "rules/rules.h"

#define MAX_STEPS 4

/* The axis that this one was before the Transposes in a row, which the runtime merges. */
static int axis_before_transposes(const Value *value, int axis)
{
    int perm[MAX_RANK];
    for (int i = 0; i < MAX_STEPS; i++, value = input_of(value->producer, 0)) {
        if (!made_by(value, OP_Transpose) || !transpose_perm(value->producer, perm))
            break;
        axis = perm[axis];
    }
    return axis;
}

/* Whether the first axis has moved behind the other batch axes. */
static bool is_batch_transposed(const Value *value)
{
    bool moved = rank_of(value) > 2 && value->type == DT_FLOAT16;
    for (int axis = 0; moved && axis < rank_of(value) - 2; axis++)
        moved = axis_before_transposes(value, axis) == axis + 1;
    return moved;
}

/* The runtime drops a run of these if it ends as it began. */
static bool may_be_dropped(const Node *node)
{
    return node && (node->op == OP_Cast || op_has(node->op, RESHAPES));
}

static bool crashes_the_runtime(const Value *operand, const Value *other)
{
    const Value *source = operand;
    for (int i = 0; i < MAX_STEPS && may_be_dropped(source->producer); i++)
        source = input_of(source->producer, 0);
    return is_batch_transposed(source) && same_shape(source, operand) && rank_of(other) >= 0 &&
           rank_of(other) != rank_of(operand);
}

static bool rewrite(Match *m)
{
    Value *operands[] = {input_of(m->root, 0), input_of(m->root, 1)};
    int i = crashes_the_runtime(operands[0], operands[1]) ? 0 : 1;
    if (result_of(m)->type != DT_FLOAT16 || !crashes_the_runtime(operands[i], operands[!i]))
        return false;
    bool gains_axis = rank_of(operands[i]) > rank_of(operands[!i]);
    operands[i] = emit_on_axes(m, OP_Unsqueeze, operands[i], 1U, (Attr){0});
    Value *product = emit_binary(m, OP_MatMul, operands[0], operands[1]);
    return replace(m, result_of(m),
                   gains_axis ? emit_on_axes(m, OP_Squeeze, product, 1U, (Attr){0}) : product);
}

const Rule rule_half_transpose = {
    .name = "half-transpose",
    .summary = "Keeps a float16 MatMul from a Transpose on which ONNX Runtime would crash",
    .stage = STAGE_BRANCHES,
    .starts = {OP_MatMul},
    .is_cleanup = true,
    .rewrite = rewrite,
};
