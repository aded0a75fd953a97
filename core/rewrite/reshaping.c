/* Giving a value a symbolic shape, with the cheapest nodes that the facts allow. */
#include "rewrite/staging.h"

static bool others_are_nonzero(const Shape *shape, int axis)
{
    for (int i = 0; i < shape->rank; i++) {
        if (i != axis && !sym_surely_nonzero(shape->dim[i]))
            return false;
    }
    return true;
}

Value *constant_target(Match *m, const Value *value, const Shape *shape, int inferred_axis)
{
    int64_t target[MAX_RANK];
    int n_inferred = 0;
    for (int i = 0; i < shape->rank; i++) {
        if (sym_to_int(sym_resolve(shape->dim[i]), &target[i]) && target[i] > 0)
            continue;
        target[i] = sym_equal(shape->dim[i], dim_of(value, i)) ? 0 : -1;
        if (target[i] && (n_inferred++ || (i != inferred_axis && !others_are_nonzero(shape, i))))
            return NULL;
    }
    return shape->rank >= 0 ? constant_ints(m, shape->rank, target) : NULL;
}

/* The unit axes that `longer` has beyond `shorter`; 0 if they differ in any other way. */
static unsigned extra_unit_axes(const Shape *longer, const Shape *shorter)
{
    unsigned extra = 0;
    int matched = 0;
    for (int i = 0; i < longer->rank; i++) {
        if (matched < shorter->rank && sym_equal(longer->dim[i], shorter->dim[matched]))
            matched++;
        else if (sym_is(sym_resolve(longer->dim[i]), 1))
            extra |= 1U << i;
        else
            return 0;
    }
    return matched == shorter->rank ? extra : 0;
}

static Value *emit_computed_reshape(Match *m, Value *value, Shape shape)
{
    bool may_be_zero = false, inferred = false;
    offer_sizes(m, value);
    for (int i = 0; i < shape.rank && !inferred; i++) {
        inferred = !can_emit_size(m, shape.dim[i]) && others_are_nonzero(&shape, i);
        if (inferred)
            shape.dim[i] = size_of(m, -1);
    }
    for (int i = 0; i < shape.rank && !inferred; i++)
        may_be_zero |=
            !sym_presumed_nonzero(shape.dim[i]) && !sym_equal(shape.dim[i], dim_of(value, i));
    if (may_be_zero)
        need_opset(m, 14, "a Reshape to a size that may be 0");
    Value *target = emit_sizes(m, MAX(shape.rank, 0), shape.dim);
    return emit(m, OP_Reshape, IN(value, target),
                ATTRS(ATTR_IF(!inferred && m->model->opset >= 14, INT_ATTR("allowzero", 1))));
}

static Value *emit_any_reshape(Match *m, Value *value, const Shape *shape)
{
    unsigned added = extra_unit_axes(shape, &value->shape),
             dropped = extra_unit_axes(&value->shape, shape);
    bool has_kernel = added || (dropped && target_moves(m->target, value->type));
    Value *target = has_kernel ? NULL : constant_target(m, value, shape, -1);
    if (target)
        return emit(m, OP_Reshape, IN(value, target), NO_ATTRS);
    if (added || dropped)
        return emit_on_axes(m, added ? OP_Unsqueeze : OP_Squeeze, value, added | dropped,
                            (Attr){0});
    return emit_computed_reshape(m, value, *shape);
}

/* The shape holds by construction, even where inference would not find it again. */
static Value *with_shape(Match *m, Value *value, const Shape *shape)
{
    for (int i = 0; i < shape->rank; i++) {
        if (!shape->dim[i]) {
            spoil(m);
            return value;
        }
    }
    const NodeList *emitted = &m->staging->emitted;
    if (emitted->count && emitted->at[emitted->count - 1] == value->producer)
        value->shape = *shape;
    return value;
}

Value *emit_reshape(Match *m, Value *value, Shape shape)
{
    return shape_equal(&value->shape, &shape)
               ? value
               : with_shape(m, emit_any_reshape(m, value, &shape), &shape);
}

Value *emit_expand(Match *m, Value *value, Shape shape)
{
    if (shape_equal(&value->shape, &shape))
        return value;
    Shape target = shape;
    for (int i = 0; i < shape.rank; i++) {
        if (sym_equal(shape.dim[i], dim_of(value, i - shape.rank)))
            target.dim[i] = size_of(m, 1);
    }
    Value *sizes = emit_sizes(m, shape.rank, target.dim);
    return with_shape(m, emit(m, OP_Expand, IN(value, sizes), NO_ATTRS), &shape);
}

Value *emit_view(Match *m, const View *view)
{
    ViewPlan plan = view_plan(view);
    Value *value = view->source;
    if (plan.transposes)
        value = emit_transpose(m, emit_reshape(m, value, plan.before), plan.before.rank, plan.perm);
    return emit_reshape(m, value, view->shape);
}
