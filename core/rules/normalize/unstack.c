/* Gather(Transpose(Reshape(x, [..., n, rest])), i) for every i  =>  Split(x)
 *
 * That is how PyTorch takes Q, K and V from one product. Each part is then a view of its own, whose
 * Transposes can cancel. It runs after attention, which reads either spelling. */
#include "rules/rules.h"

#define MAX_PARTS 4

/* The Gathers that are all of the root's users, by their index. */
static int find_parts(const Value *stack, int *axis, Node *parts[MAX_PARTS])
{
    if (!stack->uses || stack->n_uses > MAX_PARTS)
        return 0;
    const int count = (int)stack->n_uses;
    *axis = normal_axis(attr_int(stack->uses->user, "axis", 0), rank_of(stack));
    FOR_USES (use, stack) {
        Node *gather = use->user;
        Number index;
        if (gather->op != OP_Gather || gather->graph != stack->graph ||
            normal_axis(attr_int(gather, "axis", 0), rank_of(stack)) != *axis ||
            rank_of(input_of(gather, GATHER_INDICES)) != 0 ||
            !scalar_of(input_of(gather, GATHER_INDICES), &index) ||
            !(index >= 0 && index < count) || parts[(int)index])
            return 0;
        parts[(int)index] = gather;
    }
    return *axis >= 0 && static_dim(stack, *axis) == count ? count : 0;
}

/* A part of x's last axis, as the stack has it less the axis that was gathered. */
static Value *emit_part(Match *m, Value *part, const int *perm, int axis)
{
    const Value *cut = input_of(m->root, 0);
    Shape shape = {0};
    int rest[MAX_RANK];
    View view;
    for (int i = 0, placed = 0; i < rank_of(cut); i++) {
        if (i != perm[axis])
            shape.dim[shape.rank++] = dim_of(cut, i);
        if (i != axis)
            rest[placed++] = perm[i] - (perm[i] > perm[axis]);
    }
    bool composed = view_start(m->model->symbols, part, &view);
    view_reshape(&view, shape);
    return composed && view_transpose(&view, rest) ? emit_view(m, &view) : NULL;
}

static bool rewrite(Match *m)
{
    const Value *cut = input_of(m->root, 0);
    Node *parts[MAX_PARTS] = {0};
    int perm[MAX_RANK], axis = 0, count = find_parts(result_of(m), &axis, parts);
    if (count < 2 || !made_by(cut, OP_Reshape) || !transpose_perm(m->root, perm))
        return false;
    Value *x = input_of(cut->producer, RESHAPE_X);
    if (static_dim(x, -1) <= 0 ||
        !sym_equal(dim_of(x, -1),
                   shape_span(m->model->symbols, &cut->shape, perm[axis], rank_of(cut))))
        return false;
    const Node *split =
        emit_fused(m, OP_Split, IN(x),
                   ATTRS(INT_ATTR("axis", rank_of(x) - 1),
                         ATTR_IF(m->model->opset >= 18, INT_ATTR("num_outputs", count))),
                   (1U << count) - 1);
    for (int i = 0; i < count; i++) {
        Value *part = emit_part(m, split->outputs[i], perm, axis);
        if (!part)
            return false;
        replace(m, parts[i]->outputs[0], part);
    }
    return true;
}

const Rule rule_unstack = {
    .name = "unstack",
    .summary = "Replaces the Transpose and Gathers of packed QKV by a Split",
    .stage = STAGE_LAYOUT,
    .starts = {OP_Transpose},
    .is_cleanup = true,
    .rewrite = rewrite,
};
