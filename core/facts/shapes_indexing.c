/* Shapes of operators that join, cut or pick elements. */
#include "facts/infer.h"

/* ONNX Runtime ignores an empty part, whatever its other sizes are. */
static bool is_ignored_part(const Value *part)
{
    return static_count(part) == 0;
}

void infer_concat(Node *node)
{
    Shape shape = shape_of_rank(UNKNOWN_RANK);
    for (int i = 0; i < node->n_inputs && shape.rank < 0; i++) {
        if (!is_ignored_part(input_of(node, i)) || i == node->n_inputs - 1)
            shape = shape_of(input_of(node, i));
    }
    int axis = normal_axis(attr_int(node, "axis", 0), shape.rank);
    if (axis < 0)
        return;
    const Sym *length = number(node, 0);
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *part = input_of(node, i);
        if (rank_of(part) >= 0 && rank_of(part) != shape.rank)
            return;
        length = sym_add(length, dim_of(part, axis));
    }
    for (int i = 0; i < node->n_inputs; i++) {
        for (int k = 0; k < shape.rank; k++) {
            if (k != axis && !is_ignored_part(input_of(node, i)))
                sym_assume_equal(shape.dim[k], dim_of(input_of(node, i), k));
        }
    }
    shape.dim[axis] = length;
    set_shape(node, shape);
}

/* Without sizes, all parts but the last are as long as the rounded-up share. */
static const Sym *split_length(const Node *node, const Sym *whole, int part)
{
    Ints sizes;
    if (input_of(node, 1))
        return content_of(input_of(node, 1), part);
    if (list_operand(node, "split", -1, &sizes) != LIST_ABSENT)
        return part < sizes.count ? number(node, sizes.at[part]) : NULL;
    int parts = node->n_outputs;
    const Sym *share = sym_floor_div(sym_plus(whole, parts - 1), parts);
    bool uneven = part == parts - 1 && attr_find(node, "num_outputs");
    return uneven ? sym_sub(whole, sym_times(share, parts - 1)) : share;
}

void infer_split(Node *node)
{
    const Value *input = input_of(node, 0);
    Shape shape = shape_of(input);
    int axis = normal_axis(attr_int(node, "axis", 0), shape.rank);
    if (axis < 0)
        shape.rank = UNKNOWN_RANK;
    for (int i = 0; i < node->n_outputs; i++) {
        if (axis >= 0)
            shape.dim[axis] = split_length(node, dim_of(input, axis), i);
        set_facts(node->outputs[i], node->outputs[0]->type, shape);
    }
}

/* Where a bound of a forward slice falls in an axis of this size. */
static const Sym *forward_bound(const Sym *bound, const Sym *size)
{
    const int64_t beyond_any_size = INT64_MAX / 2;
    if (sym_at_least(bound, beyond_any_size) || sym_is(bound, INT32_MAX))
        return size;
    if (sym_at_most(bound, -beyond_any_size))
        return sym_int(size->symbols, 0);
    if (sym_at_least(bound, 0))
        return sym_min(bound, size);
    bool from_end = sym_at_most(bound, 0) && sym_presumed_nonzero(sym_times(bound, -1));
    return from_end ? sym_max(sym_add(size, bound), sym_int(size->symbols, 0)) : NULL;
}

static SliceAxis slice_backward(const Sym *first, const Sym *last, int64_t step, const Sym *whole)
{
    int64_t start, end, size;
    if (!sym_to_int(first, &start) || !sym_to_int(last, &end) || !sym_to_int(whole, &size) ||
        size <= 0 || step == INT64_MIN || end >= INT32_MAX)
        return (SliceAxis){.step = step};
    start = start < 0 ? MAX(start + size, 0) : MIN(start, size - 1);
    end = end < 0 ? MAX(end + size, -1) : MIN(end, size - 1);
    int64_t length = start > end ? (start - end - 1) / -step + 1 : 0;
    return (SliceAxis){sym_int(whole->symbols, start), sym_int(whole->symbols, length), step};
}

static SliceAxis slice_axis(const Sym *first, const Sym *last, int64_t step, const Sym *size)
{
    if (step < 0)
        return slice_backward(first, last, step, size);
    const Sym *start = forward_bound(first, size);
    const Sym *span = sym_max(sym_sub(forward_bound(last, size), start), sym_int(size->symbols, 0));
    return (SliceAxis){start, step ? sym_floor_div(sym_plus(span, step - 1), step) : NULL, step};
}

static const Sym *list_entry(const Node *node, const char *attribute, int input, int index)
{
    Ints bounds;
    if (input_of(node, input))
        return content_of(input_of(node, input), index);
    list_operand(node, attribute, -1, &bounds);
    return index < bounds.count ? number(node, bounds.at[index]) : NULL;
}

bool slice_axes(const Node *node, SliceAxis axes[MAX_RANK])
{
    Shape input = shape_of(input_of(node, 0));
    Ints which, steps, starts;
    unsigned set;
    ListState has_axes = list_operand(node, "axes", 3, &which);
    ListState has_steps = list_operand(node, "steps", 4, &steps);
    list_operand(node, "starts", -1, &starts);
    int64_t count = input_of(node, 1) ? static_count(input_of(node, 1)) : starts.count;
    if (has_axes == LIST_UNKNOWN || has_steps == LIST_UNKNOWN || count < 0 || count > input.rank)
        return false;
    for (; has_axes == LIST_ABSENT && which.count < count; which.count++)
        which.at[which.count] = which.count;
    if (which.count != count || !axis_set(&which, input.rank, &set) ||
        (steps.count && steps.count != count))
        return false;
    for (int i = 0; i < input.rank; i++)
        axes[i] = (SliceAxis){number(node, 0), input.dim[i], 1};
    for (int i = 0; i < which.count; i++) {
        int axis = normal_axis(which.at[i], input.rank);
        axes[axis] = slice_axis(list_entry(node, "starts", 1, i), list_entry(node, "ends", 2, i),
                                steps.count ? steps.at[i] : 1, input.dim[axis]);
    }
    return true;
}

void infer_slice(Node *node)
{
    Shape shape = shape_of_rank(rank_of(input_of(node, 0)));
    SliceAxis axes[MAX_RANK] = {0};
    if (slice_axes(node, axes)) {
        for (int i = 0; i < shape.rank; i++)
            shape.dim[i] = axes[i].length;
    }
    set_shape(node, shape);
}

void infer_pad(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    Ints axes;
    unsigned set;
    ListState has_axes = list_operand(node, "axes", 3, &axes);
    for (; has_axes == LIST_ABSENT && axes.count < shape.rank; axes.count++)
        axes.at[axes.count] = axes.count;
    if (has_axes == LIST_UNKNOWN || !axis_set(&axes, shape.rank, &set)) {
        set_shape(node, shape_of_rank(shape.rank));
        return;
    }
    for (int i = 0; i < axes.count; i++) {
        const Sym **size = &shape.dim[normal_axis(axes.at[i], shape.rank)];
        *size = sym_add(*size, sym_add(list_entry(node, "pads", 1, i),
                                       list_entry(node, "pads", 1, axes.count + i)));
    }
    set_shape(node, shape);
}

void infer_gather(Node *node)
{
    Shape data = shape_of(input_of(node, 0)), indices = shape_of(input_of(node, 1));
    Shape shape = shape_of_rank(0);
    int axis = normal_axis(attr_int(node, "axis", 0), data.rank);
    if (axis < 0)
        return;
    shape_extend(&shape, &data, 0, axis);
    shape_extend(&shape, &indices, 0, indices.rank);
    shape_extend(&shape, &data, axis + 1, data.rank);
    set_shape(node, shape);
}

void infer_gather_elements(Node *node)
{
    set_shape(node, shape_of(input_of(node, 1)));
}

void infer_gather_nd(Node *node)
{
    Shape data = shape_of(input_of(node, 0)), shape = shape_of(input_of(node, 1));
    int64_t depth = static_dim(input_of(node, 1), -1), batch = attr_int(node, "batch_dims", 0);
    if (depth < 0 || batch < 0 || batch > data.rank || depth > data.rank - batch)
        return;
    shape.rank--;
    shape_extend(&shape, &data, (int)(batch + depth), data.rank);
    set_shape(node, shape);
}

void infer_one_hot(Node *node)
{
    Shape indices = shape_of(input_of(node, 0)), shape = shape_of_rank(0);
    int axis = normal_axis(attr_int(node, "axis", -1), indices.rank + 1);
    node->outputs[0]->type = input_of(node, ONE_HOT_VALUES)->type;
    if (axis < 0)
        return;
    shape_extend(&shape, &indices, 0, axis);
    shape_append(&shape, content_of(input_of(node, 1), 0));
    shape_extend(&shape, &indices, axis, indices.rank);
    set_shape(node, shape);
}

void infer_non_zero(Node *node)
{
    int rank = rank_of(input_of(node, 0));
    set_facts(node->outputs[0], DT_INT64, SHAPE(rank > 0 ? number(node, rank) : NULL, NULL));
}

void infer_compress(Node *node)
{
    Shape shape = attr_find(node, "axis") ? shape_of(input_of(node, COMPRESS_X)) : shape_of_rank(1);
    int axis = normal_axis(attr_int(node, "axis", 0), shape.rank);
    if (axis < 0)
        return;
    shape.dim[axis] = NULL;
    set_shape(node, shape);
}
