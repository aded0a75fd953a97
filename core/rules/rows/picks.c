/* Nodes that pick one token of each sequence: reading them, and emitting them. */
#include "rules/rows/demand.h"

static int axis_of(const Node *node)
{
    return normal_axis(attr_int(node, "axis", 0), rank_of(input_of(node, 0)));
}

static bool gathers_position(const Node *node, int *axis, int64_t *position)
{
    Ints indices;
    *axis = axis_of(node);
    if (!ints_of(input_of(node, GATHER_INDICES), &indices) || indices.count != 1)
        return false;
    *position = indices.at[0];
    return true;
}

/* x[:, :1] or x[:, -1:], and any other single position where the length is fixed. */
static bool slices_position(const Node *node, int *axis, int64_t *position)
{
    Ints starts, ends, axes, steps;
    if (list_operand(node, "starts", SLICE_STARTS, &starts) != LIST_KNOWN || starts.count != 1 ||
        list_operand(node, "ends", SLICE_ENDS, &ends) != LIST_KNOWN || ends.count != 1 ||
        list_operand(node, "axes", SLICE_AXES, &axes) != LIST_KNOWN || axes.count != 1 ||
        list_operand(node, "steps", SLICE_STEPS, &steps) == LIST_UNKNOWN ||
        (steps.count && steps.at[0] != 1))
        return false;
    *axis = normal_axis(axes.at[0], rank_of(input_of(node, 0)));
    *position = starts.at[0];
    if (*axis < 0)
        return false;
    int64_t length = static_dim(input_of(node, 0), *axis);
    if (length >= 0)
        return static_dim(node->outputs[0], *axis) == 1 && *position >= -length;
    bool at_an_end = *position == 0 ? ends.at[0] == 1 : *position == -1 && ends.at[0] >= INT32_MAX;
    return at_an_end && sym_presumed_nonzero(dim_of(input_of(node, 0), *axis));
}

static bool picks_fixed_position(const Node *node, int *axis, int64_t *position)
{
    bool picks = (node->op == OP_Gather && gathers_position(node, axis, position)) ||
                 (node->op == OP_Slice && slices_position(node, axis, position));
    if (!picks || *axis < 0 || rank_of(node->outputs[0]) < 0)
        return false;
    int64_t length = static_dim(input_of(node, 0), *axis);
    if (length < 0)
        return *position >= INT32_MIN && *position <= INT32_MAX;
    if (*position == length - 1)
        *position = -1;
    return length > 1 && *position >= -length && *position < length;
}

/* The only axis that is not known to have length 1: NO_AXIS if there is none, else AXIS_MIXED. */
static int only_long_axis(const Value *value)
{
    int found = NO_AXIS;
    for (int axis = 0; axis < rank_of(value); axis++) {
        if (static_dim(value, axis) != 1)
            found = found == NO_AXIS ? axis : AXIS_MIXED;
    }
    return found;
}

/* GatherElements(x, Expand(places)), with one place for each sequence. */
static bool picks_own_positions(const Node *node, Demand *picked)
{
    const Value *data = input_of(node, GATHER_DATA);
    Value *indices = input_of(node, GATHER_INDICES);
    Value *places = made_by(indices, OP_Expand) ? input_of(indices->producer, 0) : indices;
    Shape expected = shape_of(data);
    picked->axis = axis_of(node);
    picked->batch_axis = only_long_axis(places);
    if (picked->axis < 0 || picked->batch_axis == AXIS_MIXED || rank_of(places) != expected.rank ||
        sym_is(expected.dim[picked->axis], 1))
        return false;
    expected.dim[picked->axis] = sym_int(symbols_of(node), 1);
    if (!shape_equal(&expected, &indices->shape) ||
        (picked->batch_axis != NO_AXIS &&
         !sym_equal(dim_of(places, picked->batch_axis), dim_of(data, picked->batch_axis))))
        return false;
    picked->places = places;
    return true;
}

bool picks_position(const Demands *demands, const Node *node, Demand *picked)
{
    *picked = (Demand){READ_POSITION, .batch_axis = NO_AXIS};
    if (node->op == OP_GatherElements)
        return picks_own_positions(node, picked) &&
               source_of(demands, picked->places) != SOURCE_PRODUCT;
    return picks_fixed_position(node, &picked->axis, &picked->position);
}

Value *emit_pick(Match *m, Value *value, const Demand *picked)
{
    if (!picked->places)
        return emit(m, OP_Gather, IN(value, constant_ints(m, 1, &picked->position)),
                    ATTRS(INT_ATTR("axis", picked->axis)));
    Shape wanted = shape_of(value), narrow = wanted;
    wanted.dim[picked->axis] = size_of(m, 1);
    for (int axis = 0; axis < narrow.rank; axis++)
        narrow.dim[axis] = axis == picked->batch_axis ? wanted.dim[axis] : size_of(m, 1);
    Value *indices = emit_expand(m, emit_reshape(m, picked->places, narrow), wanted);
    return emit(m, OP_GatherElements, IN(value, indices), ATTRS(INT_ATTR("axis", picked->axis)));
}
