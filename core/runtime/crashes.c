#include "runtime/crashes.h"

#include "facts/facts.h"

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

/* Whether the first axis has moved behind the other batch axes, into the matrix. */
static bool is_batch_transposed(const Value *value)
{
    bool moved = rank_of(value) > 2;
    for (int axis = 0; moved && axis < rank_of(value) - 2; axis++)
        moved = axis_before_transposes(value, axis) == axis + 1;
    return moved;
}

/* The runtime drops a run of these if it ends as it began. */
static bool may_be_dropped(const Node *node)
{
    return node && (node->op == OP_Cast || op_has(node->op, RESHAPES));
}

static bool is_refused_operand(const Node *node, int input, const Value *transposed)
{
    return node->op == OP_MatMul && input < 2 && is_batch_transposed(transposed) &&
           rank_of(input_of(node, !input)) != rank_of(transposed);
}

bool crashes_on(const Use *use, const Value *operand)
{
    if (!operand || operand->type != DT_FLOAT16)
        return false;
    const Value *source = operand;
    for (int i = 0; i < MAX_STEPS && may_be_dropped(source->producer); i++)
        source = input_of(source->producer, 0);
    return source->type == DT_FLOAT16 && same_shape(source, operand) &&
           is_refused_operand(use->user, (int)(use - use->user->inputs), source);
}

static bool reaches_a_crash(const Value *transposed, const Value *value, int steps)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        int input = (int)(use - user->inputs);
        if (is_refused_operand(user, input, transposed) && same_shape(transposed, value))
            return true;
        if (steps && !input && may_be_dropped(user) &&
            reaches_a_crash(transposed, user->outputs[0], steps - 1))
            return true;
    }
    return false;
}

bool would_crash_in_half(const Value *value)
{
    return is_batch_transposed(value) && reaches_a_crash(value, value, MAX_STEPS);
}
