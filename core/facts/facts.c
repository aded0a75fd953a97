/* Queries on the facts. */
#include "facts/facts.h"

Shape shape_of(const Value *value)
{
    Shape shape = value->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = sym_resolve(shape.dim[i]);
    return shape;
}

int normal_axis(int64_t axis, int rank)
{
    if (rank < 0 || axis < -rank || axis >= rank)
        return -1;
    return (int)(axis < 0 ? axis + rank : axis);
}

const Sym *dim_of(const Value *value, int axis)
{
    axis = value ? normal_axis(axis, rank_of(value)) : -1;
    return axis < 0 ? NULL : sym_resolve(value->shape.dim[axis]);
}

int64_t static_dim(const Value *value, int axis)
{
    int64_t size;
    return sym_to_int(dim_of(value, axis), &size) && size >= 0 ? size : -1;
}

bool shape_to_ints(const Shape *shape, int64_t dims[MAX_RANK])
{
    uint64_t count;
    for (int i = 0; i < shape->rank; i++) {
        if (!sym_to_int(sym_resolve(shape->dim[i]), &dims[i]))
            return false;
    }
    return shape->rank >= 0 && tensor_count_elements((TensorType){0, shape->rank, dims}, &count);
}

int64_t static_count(const Value *value)
{
    int64_t dims[MAX_RANK], count = 1;
    if (!shape_to_ints(&value->shape, dims))
        return -1;
    for (int i = 0; i < rank_of(value); i++)
        count *= dims[i];
    return count;
}

bool shape_equal(const Shape *a, const Shape *b)
{
    bool equal = a->rank >= 0 && a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = sym_equal(a->dim[i], b->dim[i]);
    return equal;
}

bool same_shape(const Value *a, const Value *b)
{
    return a == b || shape_equal(&a->shape, &b->shape);
}

const Sym *shape_span(Symbols *symbols, const Shape *shape, int first, int end)
{
    const Sym *product = shape->rank >= 0 ? sym_int(symbols, 1) : NULL;
    for (int i = first; i < end; i++)
        product = sym_mul(product, sym_resolve(shape->dim[i]));
    return product;
}

const char *shape_format(Job *job, const Shape *shape)
{
    if (shape->rank < 0)
        return "an unknown shape";
    const char *text = "";
    for (int i = 0; i < shape->rank; i++)
        text = job_format(job, "%s%s%s", text, i ? ", " : "", sym_format(shape->dim[i]));
    return job_format(job, "[%s]", text);
}

const Sym *content_of(const Value *value, int index)
{
    return value && index >= 0 && index < value->n_contents ? sym_resolve(value->contents[index])
                                                            : NULL;
}

bool ints_of(const Value *value, Ints *ints)
{
    if (!value || static_count(value) != value->n_contents)
        return false;
    ints->count = value->n_contents;
    for (int i = 0; i < ints->count; i++) {
        if (!sym_to_int(content_of(value, i), &ints->at[i]))
            return false;
    }
    return true;
}

bool scalar_of(const Value *value, Number *number)
{
    const Tensor *tensor = value ? value->tensor : NULL;
    if (!tensor || tensor->count != 1 || !dtype_is_numeric(tensor->type))
        return false;
    *number = tensor_number(tensor, 0);
    return true;
}

bool uniform_of(const Value *value, Number *number)
{
    const Node *spread = made_by(value, OP_Expand), *filled = made_by(value, OP_ConstantOfShape);
    if (!filled)
        return scalar_of(spread ? input_of(spread, 0) : value, number);
    const Tensor *fill = attr_tensor(filled, "value");
    if (!dtype_is_numeric(value->type) || (fill && fill->count != 1))
        return false;
    *number = fill ? tensor_number(fill, 0) : 0;
    return true;
}

bool is_scalar(const Value *value, double number)
{
    Number actual;
    return scalar_of(value, &actual) &&
           actual ==
               number_round(dtype_is_float(value->tensor->type) ? value->tensor->type : DT_DOUBLE,
                            number);
}

ListState list_operand(const Node *node, const char *attribute, int input, Ints *list)
{
    const Onnx__Attribute *given = attr_find(node, attribute);
    list->count = 0;
    if (given) {
        if (given->n_ints > MAX_CONTENTS)
            return LIST_UNKNOWN;
        for (; (size_t)list->count < given->n_ints; list->count++)
            list->at[list->count] = given->ints[list->count];
        return LIST_KNOWN;
    }
    if (input < 0 || !input_of(node, input))
        return LIST_ABSENT;
    return ints_of(input_of(node, input), list) ? LIST_KNOWN : LIST_UNKNOWN;
}

bool axis_set(const Ints *axes, int rank, unsigned *set)
{
    *set = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = normal_axis(axes->at[i], rank);
        if (axis < 0 || rank > MAX_RANK || *set & 1U << axis)
            return false;
        *set |= 1U << axis;
    }
    return rank >= 0;
}

bool transpose_perm(const Node *node, int perm[MAX_RANK])
{
    int rank = rank_of(input_of(node, 0));
    Ints given;
    unsigned set;
    ListState state = list_operand(node, "perm", -1, &given);
    if (rank < 0 ||
        (state != LIST_ABSENT && (given.count != rank || !axis_set(&given, rank, &set))))
        return false;
    for (int i = 0; i < rank; i++)
        perm[i] = state == LIST_ABSENT ? rank - 1 - i : normal_axis(given.at[i], rank);
    return true;
}

bool reduced_axes(const Node *node, unsigned *set)
{
    int rank = rank_of(input_of(node, 0));
    Ints axes;
    if (list_operand(node, "axes", 1, &axes) == LIST_UNKNOWN || !axis_set(&axes, rank, set))
        return false;
    if (!axes.count && !attr_int(node, "noop_with_empty_axes", 0))
        *set = (1U << rank) - 1;
    return true;
}

int softmax_axis(const Node *node)
{
    /* Before opset 13 it flattened all the axes from `axis` on into one. */
    bool flattens = node->graph->model->opset < 13;
    int rank = rank_of(input_of(node, 0));
    int axis = normal_axis(attr_int(node, "axis", flattens ? 1 : -1), rank);
    return flattens && axis != rank - 1 ? -1 : axis;
}
