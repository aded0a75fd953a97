#include "facts/movement.h"

static int64_t stride_of(const Value *value, int axis)
{
    int64_t stride = 1;
    for (int i = axis + 1; i < rank_of(value); i++)
        stride *= static_dim(value, i);
    return stride;
}

int64_t broadcast_index(const Value *input, const Value *output, int64_t index)
{
    int64_t result = 0, stride = 1;
    for (int axis = -1; axis >= -rank_of(input); axis--) {
        int64_t size = static_dim(output, axis), own = static_dim(input, axis);
        if (size <= 0 || own <= 0)
            return -1;
        result += index % size % own * stride;
        index /= size;
        stride *= own;
    }
    return result;
}

static bool plan_slice(Movement *plan)
{
    SliceAxis axes[MAX_RANK];
    if (!slice_axes(plan->node, axes))
        return false;
    for (int i = 0; i < plan->rank; i++) {
        int64_t start;
        if (!sym_to_int(axes[i].start, &start))
            return false;
        plan->offset += start * plan->stride[i];
        plan->stride[i] *= plan->dims[i] > 1 ? axes[i].step : 0;
    }
    return true;
}

static bool plan_transpose(Movement *plan)
{
    int perm[MAX_RANK];
    if (!transpose_perm(plan->node, perm))
        return false;
    for (int i = 0; i < plan->rank; i++)
        plan->stride[i] = stride_of(input_of(plan->node, 0), perm[i]);
    return true;
}

static bool plan_split(Movement *plan, int output)
{
    const Value *input = input_of(plan->node, 0);
    int64_t start = 0, whole = static_dim(input, plan->axis);
    for (int i = 0; i <= output; i++) {
        int64_t size = static_dim(plan->node->outputs[i], plan->axis);
        if (size < 0 || size > whole - start)
            return false;
        start += i < output ? size : 0;
    }
    plan->offset = start * plan->stride[plan->axis];
    return true;
}

static void plan_repeat(Movement *plan)
{
    const Value *input = input_of(plan->node, 0);
    for (int i = 0; i < plan->rank; i++) {
        int axis = i - (plan->rank - rank_of(input));
        plan->period[i] = axis < 0 ? 1 : MAX(static_dim(input, axis), 1);
        plan->stride[i] = axis < 0 ? 0 : stride_of(input, axis);
    }
}

static bool all_static(const Node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (input_of(node, i) && static_count(input_of(node, i)) < 0)
            return false;
    }
    return true;
}

bool movement_plan(const Node *node, int output, Movement *plan)
{
    const Value *input = input_of(node, 0), *result = node->outputs[output];
    *plan = (Movement){.node = node, .rank = rank_of(result)};
    if (!input || !shape_to_ints(&result->shape, plan->dims) || !all_static(node))
        return false;
    plan->axis = normal_axis(attr_int(node, "axis", 0), rank_of(input));
    for (int i = 0; i < plan->rank; i++) {
        plan->period[i] = INT64_MAX;
        plan->stride[i] = stride_of(op_has(node->op, RESHAPES) ? result : input, i);
    }
    switch (node->op) {
    case OP_Concat:
    case OP_Gather: return plan->axis >= 0;
    case OP_Split: return plan->axis >= 0 && plan_split(plan, output);
    case OP_Slice: return plan_slice(plan);
    case OP_Transpose: return plan_transpose(plan);
    case OP_Expand:
    case OP_Tile: plan_repeat(plan); return true;
    default: return op_has(node->op, RESHAPES) && static_count(input) == static_count(result);
    }
}

static Origin concat_origin(const Movement *plan, int64_t index)
{
    int64_t row = plan->dims[plan->axis] * stride_of(plan->node->outputs[0], plan->axis);
    int64_t within = index % row;
    for (int i = 0; i < plan->node->n_inputs; i++) {
        const Value *part = input_of(plan->node, i);
        int64_t width = static_dim(part, plan->axis) * stride_of(part, plan->axis);
        if (within < width)
            return (Origin){part, index / row * width + within};
        within -= width;
    }
    return (Origin){0};
}

static Origin gather_origin(const Movement *plan, int64_t index)
{
    const Value *data = input_of(plan->node, 0), *indices = input_of(plan->node, 1);
    int64_t inner = stride_of(data, plan->axis), size = static_dim(data, plan->axis);
    int64_t count = static_count(indices), at = index / inner % count, picked;
    if (indices->tensor && (indices->type == DT_INT64 || indices->type == DT_INT32))
        picked = (int64_t)tensor_number(indices->tensor, (uint64_t)at);
    else if (at >= MAX_CONTENTS || !sym_to_int(content_of(indices, (int)at), &picked))
        return (Origin){0};
    if (picked < -size || picked >= size)
        return (Origin){0};
    picked += picked < 0 ? size : 0;
    return (Origin){data, (index / inner / count * size + picked) * inner + index % inner};
}

Origin movement_origin(const Movement *plan, int64_t index)
{
    Origin origin = {input_of(plan->node, 0), plan->offset};
    if (plan->node->op == OP_Concat) {
        origin = concat_origin(plan, index);
    } else if (plan->node->op == OP_Gather) {
        origin = gather_origin(plan, index);
    } else {
        for (int i = plan->rank - 1; i >= 0; index /= plan->dims[i--])
            origin.index += index % plan->dims[i] % plan->period[i] * plan->stride[i];
    }
    bool inside = origin.value && origin.index >= 0 && origin.index < static_count(origin.value);
    return inside ? origin : (Origin){0};
}
