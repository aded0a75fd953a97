/* Softmax(Concat(scores, sink))[..., :-1], perhaps with each row's maximum taken off before it. */
#include "rules/attention/read/scores.h"

static bool takes_off_maxima(const Node *node, int axis)
{
    const Node *maxima =
        node && node->op == OP_Sub ? made_by(input_of(node, 1), OP_ReduceMax) : NULL;
    unsigned axes;
    return maxima && maxima->graph == node->graph && input_of(maxima, 0) == input_of(node, 0) &&
           attr_int(maxima, "keepdims", 1) && reduced_axes(maxima, &axes) && axes == 1U << axis;
}

/* Whether the Slice leaves as much as the scores, from this place of its last axis on. */
static bool leaves_keys(const Node *slice, const Value *scores, int first_key)
{
    SliceAxis axes[MAX_RANK];
    bool leaves = slice && slice->op == OP_Slice && same_shape(slice->outputs[0], scores) &&
                  slice_axes(slice, axes);
    for (int i = 0; leaves && i < rank_of(scores); i++)
        leaves =
            axes[i].step == 1 && sym_is(axes[i].start, i == rank_of(scores) - 1 ? first_key : 0);
    return leaves;
}

static void add_node(Sink *sink, Node *node)
{
    sink->nodes[sink->n_nodes++] = node;
}

bool read_sink(const Node *softmax, Sink *sink)
{
    Node *before = input_of(softmax, 0)->producer, *slice = sole_user(softmax->outputs[0]);
    int axis = rank_of(softmax->outputs[0]) - 1;
    *sink = (Sink){0};
    if (axis < 1 || softmax_axis(softmax) != axis)
        return false;
    if (takes_off_maxima(before, axis) && before->graph == softmax->graph) {
        add_node(sink, before);
        add_node(sink, input_of(before, 1)->producer);
        before = input_of(before, 0)->producer;
    }
    if (!before || before->op != OP_Concat || before->n_inputs != 2 ||
        before->graph != softmax->graph ||
        normal_axis(attr_int(before, "axis", 0), axis + 1) != axis)
        return false;
    for (int place = 0; place < 2; place++) {
        Value *scores = input_of(before, place), *extra = input_of(before, !place);
        if (static_dim(extra, -1) != 1 || !leaves_keys(slice, scores, place))
            continue;
        const Node *spread = made_by(extra, OP_Expand);
        add_node(sink, before);
        add_node(sink, slice);
        sink->scores = scores;
        sink->weights = slice->outputs[0];
        sink->step = (Step){STEP_ADD, before, .operand = spread ? input_of(spread, 0) : extra};
        return rank_of(sink->step.operand) >= 0;
    }
    return false;
}
