#include "rules/rows/axes.h"

#include "base/text.h"

static int broadcast_source(const Node *node, const Value *input, int axis)
{
    const Value *result = node->outputs[0];
    int own = axis - (rank_of(result) - rank_of(input));
    if (own < 0 || static_dim(input, own) == 1)
        return AXIS_SHARED;
    return sym_equal(dim_of(input, own), dim_of(result, axis)) ? own : AXIS_MIXED;
}

/* The axis of a reshaped input that has as many elements before it. */
static int axis_at_same_offset(const Node *node, int axis)
{
    const Shape *from = &input_of(node, 0)->shape;
    const Sym *offset = shape_span(symbols_of(node), &node->outputs[0]->shape, 0, axis);
    for (int own = 0; own < from->rank; own++) {
        if (!sym_is(sym_resolve(from->dim[own]), 1) &&
            sym_equal(shape_span(symbols_of(node), from, 0, own), offset))
            return own;
    }
    return AXIS_MIXED;
}

static int reshaped_source(const Node *node, int axis)
{
    int own = axis_at_same_offset(node, axis);
    return own >= 0 && sym_equal(dim_of(input_of(node, 0), own), dim_of(node->outputs[0], axis))
               ? own
               : AXIS_MIXED;
}

static int reduced_source(const Node *node, unsigned reduced, int axis)
{
    if (attr_int(node, "keepdims", 1))
        return reduced >> axis & 1 ? AXIS_MIXED : axis;
    for (int own = 0; own < rank_of(input_of(node, 0)); own++) {
        if (!(reduced >> own & 1) && !axis--)
            return own;
    }
    return AXIS_MIXED;
}

static int own_axis(const Node *node, int64_t absent)
{
    return normal_axis(attr_int(node, "axis", absent), rank_of(input_of(node, 0)));
}

static int gathered_source(const Node *node, int input, int axis)
{
    int along = own_axis(node, 0), n_picked = rank_of(input_of(node, GATHER_INDICES));
    if (along < 0 || n_picked < 0)
        return AXIS_MIXED;
    if (axis >= along && axis < along + n_picked)
        return input == GATHER_INDICES ? axis - along : AXIS_SHARED;
    return input == GATHER_INDICES ? AXIS_SHARED : axis < along ? axis : axis - n_picked + 1;
}

static bool slice_spares(const Node *node, int axis)
{
    Ints axes;
    unsigned sliced;
    return list_operand(node, "axes", SLICE_AXES, &axes) == LIST_KNOWN &&
           axis_set(&axes, rank_of(input_of(node, 0)), &sliced) && !(sliced >> axis & 1);
}

static int row_wise_source(const Node *node, int input, int axis)
{
    const Value *value = input_of(node, input);
    int last = rank_of(node->outputs[0]) - 1;
    AxisRule rule = op_table[node->op].axes;
    int first_mixed = rule == AXES_OF_SOFTMAX ? softmax_axis(node) : own_axis(node, -1);
    /* A product with a vector loses an axis. */
    if (axis >= first_mixed || last + 1 < rank_of(input_of(node, 0)))
        return AXIS_MIXED;
    if (op_input(node->op, input).role == INPUT_DATA)
        return rank_of(value) >= 2 ? broadcast_source(node, value, axis) : AXIS_MIXED;
    /* A stack of matrices has one for each position of the leading axes. */
    if (rule == AXES_OF_STACKS)
        return rank_of(value) == 2 || (rank_of(value) > 2 && axis == last - 1) ? AXIS_SHARED
                                                                               : AXIS_MIXED;
    bool is_matrix = op_has(node->op, MULTIPLIES) && value->tensor &&
                     (rank_of(value) <= 2 || rule == AXES_OF_BLOCKS);
    bool is_vector = rank_of(value) <= 1 && !op_has(node->op, MULTIPLIES);
    return is_matrix || is_vector || static_count(value) == 1 ? AXIS_SHARED : AXIS_MIXED;
}

/* Of an attention operator whose queries are an input of their own. */
static int query_source(const Node *node, int input, int axis)
{
    const Value *value = input_of(node, input), *query = input_of(node, 0);
    if (axis != rank_of(node->outputs[0]) - 2 || rank_of(query) != rank_of(node->outputs[0]))
        return AXIS_MIXED;
    switch (op_input(node->op, input).role) {
    case INPUT_DATA: return input == 0 ? axis : AXIS_SHARED;
    case INPUT_SCORE_BIAS:
        return sym_equal(dim_of(value, -2), dim_of(query, axis)) ? rank_of(value) - 2 : AXIS_MIXED;
    case INPUT_MASK: return rank_of(value) == 2 ? AXIS_SHARED : AXIS_MIXED;
    case INPUT_WEIGHT: return AXIS_SHARED;
    default: return AXIS_MIXED;
    }
}

static int data_source(const Node *node, int input, int axis)
{
    int perm[MAX_RANK], along;
    unsigned reduced;
    switch (op_table[node->op].axes) {
    case AXES_PERMUTED: return transpose_perm(node, perm) ? perm[axis] : AXIS_MIXED;
    case AXES_BROADCAST: return broadcast_source(node, input_of(node, input), axis);
    case AXES_SLICED: return slice_spares(node, axis) ? axis : AXIS_MIXED;
    case AXES_BUT_ONE:
        along = own_axis(node, 0);
        return along >= 0 && along != axis ? axis : AXIS_MIXED;
    case AXES_LESS_ONE:
        along = own_axis(node, 0);
        return along >= 0 ? reduced_source(node, 1U << along, axis) : AXIS_MIXED;
    case AXES_BUT_LAST: return axis < rank_of(node->outputs[0]) - 1 ? axis : AXIS_MIXED;
    default:
        if (op_has(node->op, REDUCES) && reduced_axes(node, &reduced))
            return reduced_source(node, reduced, axis);
        return op_has(node->op, RESHAPES) ? reshaped_source(node, axis) : AXIS_MIXED;
    }
}

int axis_source(const Node *node, int input, int axis)
{
    const Value *value = input_of(node, input);
    if (!value)
        return AXIS_SHARED;
    if (rank_of(value) < 0 || !output_of(node, 0) || axis >= rank_of(node->outputs[0]))
        return AXIS_MIXED;
    if (op_has(node->op, ELEMENTWISE))
        return broadcast_source(node, value, axis);
    if (op_has(node->op, ROW_WISE))
        return row_wise_source(node, input, axis);
    if (op_table[node->op].axes == AXES_OF_QUERIES)
        return query_source(node, input, axis);
    if (op_table[node->op].axes == AXES_GATHERED)
        return gathered_source(node, input, axis);
    return op_input(node->op, input).role == INPUT_DATA ? data_source(node, input, axis)
                                                        : AXIS_SHARED;
}

int leading_source(const Node *node, int input, int axis, const Sym *size)
{
    if (input != 0 || !op_has(node->op, RESHAPES) || rank_of(input_of(node, 0)) < 0)
        return axis_source(node, input, axis);
    int own = axis_at_same_offset(node, axis);
    return own >= 0 && sym_quotient(dim_of(input_of(node, 0), own), size) ? own : AXIS_MIXED;
}

bool keeps_axis(const Node *node, int axis)
{
    bool reaches_input = false;
    for (int i = 0; i < node->n_inputs; i++) {
        int source = axis_source(node, i, axis);
        if (source == AXIS_MIXED)
            return false;
        reaches_input |= source >= 0;
    }
    return reaches_input && !node->n_bodies;
}

/* An attribute that is not listed may be a new way to tell positions apart, as windows were. */
static bool is_blind_to_positions(const Onnx__Attribute *attribute)
{
    static const char *const always[] = {
        "kv_num_heads",          "mask_filter_value", "num_heads", "q_num_heads",
        "qk_matmul_output_mode", "qkv_hidden_sizes",  "scale",     "softcap",
        "softmax_precision"};
    static const struct {
        const char *name;
        int64_t off;
    } switches[] = {{"do_rotary", 0},          {"is_causal", 0},
                    {"left_window_size", -1},  {"past_present_share_buffer", 0},
                    {"right_window_size", -1}, {"unidirectional", 0}};
    for (size_t i = 0; i < COUNT_OF(always); i++) {
        if (text_equal(attribute->name, always[i]))
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        if (text_equal(attribute->name, switches[i].name))
            return attribute->i == switches[i].off;
    }
    return false;
}

bool attends_by_position(const Node *node)
{
    for (int i = 0; i < node->n_attributes; i++) {
        if (!is_blind_to_positions(node->attributes[i]))
            return true;
    }
    return input_with(node, INPUT_LENGTH);
}

bool takes_any_length(const Node *node)
{
    enum { MAX_COPIED_OUTPUTS = 31 };
    if (op_has(node->op, ATTENDS))
        return node->n_outputs == 1 && !attends_by_position(node);
    return !op_has(node->op, KNOWS_PLACES) && node->n_outputs <= MAX_COPIED_OUTPUTS;
}

bool multiplies_rows(const Node *node)
{
    return op_has(node->op, MULTIPLIES) && op_has(node->op, ROW_WISE) &&
           (op_table[node->op].axes != AXES_OF_STACKS ||
            rank_of(input_of(node, MATMUL_WEIGHTS)) == 2) &&
           static_dim(input_of(node, 0), -1) > 0 && static_dim(node->outputs[0], -1) > 0;
}
