/* The sizes, shapes and indices by which the fast forms cut their operands up. */
#include "rules/convolution/convolution.h"

Value *size_constant(Match *m, int64_t size)
{
    return constant_ints(m, 1, &size);
}

Value *size_along(Match *m, Value *value, int axis)
{
    int64_t known = static_dim(value, axis);
    if (known >= 0)
        return size_constant(m, known);
    return emit_binary(m, OP_Gather, emit_unary(m, OP_Shape, value), size_constant(m, axis));
}

Value *size_plus(Match *m, Value *size, int64_t term)
{
    return emit_binary(m, OP_Add, size, size_constant(m, term));
}

Value *size_times(Match *m, Value *size, int64_t factor)
{
    return emit_binary(m, OP_Mul, size, size_constant(m, factor));
}

Value *size_shared(Match *m, Value *size, int64_t divisor)
{
    return emit_binary(m, OP_Div, size_plus(m, size, divisor - 1), size_constant(m, divisor));
}

Value *size_after(Match *m, Value *x, int axis, const FixedWindow *window)
{
    int64_t change = window->before + window->after - (window->reach - 1);
    return size_plus(m, size_along(m, x, axis), change);
}

static Value *emit_list(Match *m, Inputs sizes)
{
    return emit(m, OP_Concat, sizes, ATTRS(INT_ATTR("axis", 0)));
}

Value *reshape_to(Match *m, Value *value, Inputs sizes)
{
    Attr zeros_count = ATTR_IF(m->model->opset >= 14, INT_ATTR("allowzero", 1));
    return emit(m, OP_Reshape, IN(value, emit_list(m, sizes)), ATTRS(zeros_count));
}

Value *emit_places(Match *m, Inputs sizes)
{
    Value *count = sizes.at[0];
    for (int i = 1; i < sizes.count; i++)
        count = emit_binary(m, OP_Mul, count, sizes.at[i]);
    Value *places =
        emit(m, OP_Range,
             IN(constant_scalar(m, DT_INT64, 0), emit_on_axes(m, OP_Squeeze, count, 1U, (Attr){0}),
                constant_scalar(m, DT_INT64, 1)),
             NO_ATTRS);
    return reshape_to(m, places, sizes);
}

Value *emit_crop(Match *m, Value *value, int first_axis, Inputs sizes)
{
    int64_t starts[MAX_RANK] = {0}, axes[MAX_RANK];
    bool fits = true;
    for (int i = 0; i < sizes.count; i++) {
        axes[i] = first_axis + i;
        fits &= sym_equal(content_of(sizes.at[i], 0), dim_of(value, first_axis + i));
    }
    if (fits)
        return value;
    return emit(m, OP_Slice,
                IN(value, constant_ints(m, sizes.count, starts), emit_list(m, sizes),
                   constant_ints(m, sizes.count, axes)),
                NO_ATTRS);
}

Value *emit_bias(Match *m, const Convolution *conv, Value *value, int later_axes)
{
    const int64_t dims[] = {conv->n_filters, 1, 1};
    if (!conv->bias)
        return value;
    return emit_binary(m, OP_Add, value,
                       constant(m, tensor_reshape(conv->bias->tensor, 1 + later_axes, dims)));
}
