/* MatMul(Transpose(x), W)  =>  Squeeze(MatMul(Unsqueeze(Transpose(x)), W))    in float16
 *
 * ONNX Runtime 1.32's CPU provider crashes on loading such a product, in its MatmulTransposeFusion,
 * where the Transpose moves the first axis into the matrix and the operands differ in rank. Many
 * rewrites can leave one, so this runs after them all. One more axis in front costs nothing. */
#include "rules/rules.h"

#define MAX_TRANSPOSES 4
#define MAX_PASSING 6

/* The axis that this one was before the Transposes in a row, which the runtime merges. */
static int axis_before_transposes(const Value *value, int axis)
{
    int perm[MAX_RANK];
    for (int i = 0; i < MAX_TRANSPOSES; i++, value = input_of(value->producer, 0)) {
        if (!made_by(value, OP_Transpose) || !transpose_perm(value->producer, perm))
            break;
        axis = perm[axis];
    }
    return axis;
}

/* Whether the first axis has moved into the matrix, and the other batch axes up by one. */
static bool is_batch_transposed(const Value *value)
{
    bool moved = rank_of(value) > 2 && value->type == DT_FLOAT16;
    for (int axis = 0; moved && axis < rank_of(value) - 2; axis++)
        moved = axis_before_transposes(value, axis) == axis + 1;
    return moved;
}

/* What the node reads, if the runtime may drop it or fold it into the product. Else NULL. */
static const Value *before_passing(const Node *node)
{
    if (!node || node->op == OP_Cast || op_has(node->op, RESHAPES))
        return node ? input_of(node, 0) : NULL;
    for (int i = 0; (node->op == OP_Mul || node->op == OP_Div) && i < 2; i++) {
        if (input_of(node, i)->tensor && input_of(node, i)->tensor->count == 1)
            return input_of(node, !i);
    }
    return NULL;
}

static bool arrives_transposed(const Value *operand)
{
    const Value *source = operand;
    for (int i = 0; i < MAX_PASSING && before_passing(source->producer); i++)
        source = before_passing(source->producer);
    return is_batch_transposed(source) && same_shape(source, operand);
}

static Value *emit_shielded(Match *m, Value *operand)
{
    return arrives_transposed(operand) ? emit_on_axes(m, OP_Unsqueeze, operand, 1U, (Attr){0})
                                       : operand;
}

static bool rewrite(Match *m)
{
    Value *a = input_of(m->root, 0), *b = input_of(m->root, 1);
    if (a->type != DT_FLOAT16 || MIN(rank_of(a), rank_of(b)) < 0 || rank_of(a) == rank_of(b) ||
        !(arrives_transposed(a) || arrives_transposed(b)))
        return false;
    int rank = MAX(rank_of(a), rank_of(b));
    a = emit_shielded(m, a);
    b = emit_shielded(m, b);
    Value *product = emit_binary(m, OP_MatMul, a, b);
    if (MAX(rank_of(a), rank_of(b)) > rank)
        product = emit_on_axes(m, OP_Squeeze, product, 1U, (Attr){0});
    return replace(m, result_of(m), product);
}

const Rule rule_half_transpose = {
    .name = "half-transpose",
    .summary = "Avoids a crash of ONNX Runtime on a transposed float16 MatMul",
    .stage = STAGE_BRANCHES,
    .starts = {OP_MatMul},
    .is_cleanup = true,
    .rewrite = rewrite,
};
