/* Following Q, K and V back to where they are cheapest to take. */
#include <math.h>

#include "rules/attention/read/attention.h"

static bool is_plain_factor(const Value *value, Number *factor)
{
    return scalar_of(value, factor) && *factor != 0 && isfinite(*factor);
}

/* The operand that a Mul or Div scales by a plain factor; NULL for any other node. */
static Value *scaled_operand(const Node *node, Number *factor)
{
    Value *left = input_of(node, 0), *right = input_of(node, 1);
    if (node->op == OP_Mul && is_plain_factor(right, factor))
        return left;
    if (node->op == OP_Mul && is_plain_factor(left, factor))
        return right;
    if (node->op != OP_Div || !is_plain_factor(right, factor))
        return NULL;
    *factor = 1 / *factor;
    return left;
}

static Value *step_input(const Node *node)
{
    Number factor;
    return is_view_op(node->op) ? input_of(node, 0) : scaled_operand(node, &factor);
}

bool operand_is_broadcast(const Operand *operand)
{
    int own = rank_of(operand->value) - 2, missing = operand->lead.rank - own;
    for (int i = 0; i < operand->lead.rank; i++) {
        const Sym *size = operand->lead.dim[i];
        if (i < missing ? !sym_is(size, 1)
                        : !sym_equal(size, dim_of(operand->value, operand->perm[i - missing])))
            return true;
    }
    return !sym_equal(operand->length, dim_of(operand->value, operand->perm[own]));
}

Trail trail_of(const Attention *attention, const Operand *operand, bool through_scales)
{
    Trail trail = {attention, *operand, .length = 0};
    for (const Value *value = operand->value;
         value->producer && trail.length < MAX_OPERAND_STEPS;) {
        Node *node = value->producer;
        if (!step_input(node) || (!through_scales && !is_view_op(node->op)))
            break;
        trail.chain[trail.length++] = node;
        value = step_input(node);
    }
    return trail;
}

Value *trail_value(const Trail *trail, int depth)
{
    return depth ? step_input(trail->chain[depth - 1]) : trail->operand.value;
}

Number trail_scale(const Trail *trail, int depth)
{
    Number scale = 1, factor;
    for (int i = 0; i < depth; i++)
        scale *= scaled_operand(trail->chain[i], &factor) ? factor : 1;
    return scale;
}

bool trail_is_private(const Trail *trail, int first, int last)
{
    for (int depth = first; depth <= last; depth++) {
        if (trail_value(trail, depth)->n_uses != 1)
            return false;
    }
    return true;
}

static bool reshape_behind(View *view, bool stacked, Shape shape)
{
    if (shape.rank < 0 || shape.rank + stacked > MAX_RANK)
        return false;
    if (stacked) {
        memmove(shape.dim + 1, shape.dim, (size_t)shape.rank++ * sizeof *shape.dim);
        shape.dim[0] = view->shape.dim[0];
    }
    view_reshape(view, shape);
    return true;
}

static bool transpose_behind(View *view, bool stacked, const int *perm)
{
    int shifted[MAX_RANK] = {0};
    for (int i = stacked; i < view->shape.rank; i++)
        shifted[i] = perm[i - stacked] + stacked;
    return view_transpose(view, shifted);
}

bool trail_compose(const Match *m, const Trail *trail, int depth, Layout layout, bool stacked,
                   View *view)
{
    const Operand *operand = &trail->operand;
    int perm[MAX_RANK];
    while (depth--) {
        const Node *node = trail->chain[depth];
        if (node->op == OP_Transpose
                ? !transpose_perm(node, perm) || !transpose_behind(view, stacked, perm)
                : !reshape_behind(view, stacked, shape_of(node->outputs[0])))
            return false;
    }
    const Sym *batch = trail->attention->batch;
    int64_t heads = trail->attention->heads;
    if (!transpose_behind(view, stacked, operand->perm) ||
        !reshape_behind(
            view, stacked,
            SHAPE(batch, size_of(m, heads), operand->length, size_of(m, operand->size))))
        return false;
    return layout == LAYOUT_HEADS_FIRST ||
           (transpose_behind(view, stacked, (int[]){0, 2, 1, 3}) &&
            reshape_behind(view, stacked,
                           SHAPE(batch, operand->length, size_of(m, heads * operand->size))));
}

bool trail_origin(const Match *m, const Trail *trail, Layout layout, Provenance *origin)
{
    bool found = false;
    for (int depth = trail->length; depth >= 0 && !(found && view_in_order(&origin->view));
         depth--) {
        View view;
        if (view_start(m->model->symbols, trail_value(trail, depth), &view) &&
            trail_compose(m, trail, depth, layout, false, &view) &&
            (!found || view_in_order(&view))) {
            *origin = (Provenance){view, trail_scale(trail, depth), depth};
            found = true;
        }
    }
    return found;
}
