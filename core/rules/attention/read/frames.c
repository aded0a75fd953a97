/* The layout of the scores, whatever it is: [batch, query, head, key], or keys before queries.
 *
 * The values' product says which axis of the weights holds the keys and which the queries. That is
 * carried back through every Transpose and Reshape, and then says which operand is Q. */
#include "facts/equation.h"
#include "rules/attention/read/scores.h"

/* The scores as [..., length, keys], in full: masks and V may broadcast them along any axis. Axis i
 * is axes[i] of the tensor at hand, once that has leading ones up to the same rank. */
typedef struct {
    Shape shape;
    int axes[MAX_RANK];
} Frame;

static bool decline_product(Match *m, const Node *node)
{
    return decline(m, WHY_STRUCTURE,
                   "the %s '%.200s' is not a batched MatMul that the rule understands",
                   node_type(node), node_label(node));
}

/* `inner` is the one label that is summed over. */
static bool read_product(Match *m, const Node *node, Equation *equation, char *inner)
{
    if (!need_rank(m, input_of(node, 0)) || !need_rank(m, input_of(node, 1)))
        return false;
    if (!equation_of(node, equation) || !is_plain_product(node, equation) ||
        rank_of(node->outputs[0]) != (int)strlen(equation->result))
        return decline_product(m, node);
    int count = 0;
    for (const char *label = equation->operand[0]; *label; label++) {
        if (!strchr(equation->result, *label)) {
            *inner = *label;
            count++;
        }
    }
    return count == 1 || decline_product(m, node);
}

/* `order` has a label, or 0, for each of the frame's leading axes, and then the length's and the
 * size's. */
static Operand operand_of(Value *value, const char *labels, const char order[], Shape frame,
                          int length_axis)
{
    Operand operand = {
        .value = value, .lead = frame, .length = frame.dim[frame.rank + length_axis]};
    int rank = 0;
    for (int i = 0; i < frame.rank; i++) {
        int axis = label_axis(labels, order[i]);
        if (axis >= 0)
            operand.perm[rank++] = axis;
        else
            operand.lacks |= 1U << i;
    }
    if (!(operand.lacks & (operand.lacks + 1))) /* only the first, as broadcasting has it */
        operand.lacks = 0;
    operand.lead.rank -= 2;
    operand.size = static_dim(value, operand.perm[rank - 1]);
    return operand;
}

/* A label that `other` lacks, or 0. Where there are several, each is exact, and the last that has a
 * letter, and if `varies` no fixed size, is the one that was meant. */
static char own_label(const Value *value, const char *labels, const char *other, bool varies)
{
    char best = 0;
    for (int axis = 0, best_score = 0; labels[axis]; axis++) {
        int score = 2 * (labels[axis] > '9') + (varies && static_dim(value, axis) < 0);
        if (!strchr(other, labels[axis]) && score >= best_score) {
            best = labels[axis];
            best_score = score;
        }
    }
    return best;
}

/* The result's labels as [..., length, size]: first what only V has, then in the weights' order. */
static bool order_result(const Node *values, const Equation *equation, int side, Labels order)
{
    const char *of_weights = equation->operand[side], *of_values = equation->operand[!side];
    char row = own_label(input_of(values, side), of_weights, of_values, true);
    char size = own_label(input_of(values, !side), of_values, of_weights, false);
    int rank = 0;
    for (const char *label = of_values; *label; label++) {
        if (*label != size && !strchr(of_weights, *label))
            order[rank++] = *label;
    }
    for (const char *label = of_weights; *label; label++) {
        if (*label != row && strchr(equation->result, *label))
            order[rank++] = *label;
    }
    if (!row || !size)
        return false;
    order[rank++] = row;
    order[rank] = size;
    return true;
}

static bool read_values(Match *m, const Node *values, const Value *weights, Attention *attention,
                        Frame *frame)
{
    Equation equation;
    Labels order = {0};
    char key = 0;
    int side = input_of(values, 1) == weights;
    if (!read_product(m, values, &equation, &key))
        return false;
    if (!order_result(values, &equation, side, order))
        return decline_product(m, values);
    Value *stored = input_of(values, !side), *result = values->outputs[0];
    const char *of_weights = equation.operand[side], *of_values = equation.operand[!side];
    int rank = rank_of(result), padding = rank - rank_of(weights);
    attention->result = result;
    attention->result_frame.rank = rank;
    for (int i = 0; i < rank; i++) {
        int axis = label_axis(equation.result, order[i]);
        attention->result_frame.dim[i] = dim_of(result, axis);
        attention->result_perm[axis] = i;
        int own = i == rank - 1 ? label_axis(of_weights, key) : label_axis(of_weights, order[i]);
        frame->axes[i] = i < padding ? i : padding + own;
    }
    const Sym *keys = dim_of(weights, label_axis(of_weights, key));
    if (values->op == OP_Einsum &&
        !sym_equal(keys, sym_broadcast(keys, dim_of(stored, label_axis(of_values, key)))))
        return decline(m, WHY_SHAPE_UNKNOWN, "V, which is %s, may have more keys than the scores",
                       shape_format(m->job, &stored->shape));
    frame->shape = attention->result_frame;
    frame->shape.dim[rank - 1] = keys;
    order[rank - 2] = key;
    attention->operand[VALUE] = operand_of(stored, of_values, order, frame->shape, -1);
    return true;
}

static bool back_through_transpose(const Node *node, Frame *frame)
{
    int perm[MAX_RANK], padding = frame->shape.rank - rank_of(node->outputs[0]);
    if (!transpose_perm(node, perm))
        return false;
    for (int i = 0; i < frame->shape.rank; i++) {
        if (frame->axes[i] >= padding)
            frame->axes[i] = padding + perm[frame->axes[i] - padding];
    }
    return true;
}

/* The last axis of `from` below `end` that has the size and the stride of this axis of `to`. */
static int same_axis(Symbols *symbols, const Shape *from, int end, const Shape *to, int axis)
{
    const Sym *stride = shape_span(symbols, to, axis + 1, to->rank);
    while (--end >= 0 && !(sym_equal(from->dim[end], to->dim[axis]) &&
                           sym_equal(shape_span(symbols, from, end + 1, from->rank), stride))) {
    }
    return end;
}

/* It may regroup the other axes, which must be in their order. */
static bool back_through_reshape(const Node *node, Frame *frame)
{
    const Shape from = shape_of(input_of(node, 0)), to = shape_of(node->outputs[0]);
    int row = frame->axes[to.rank - 2], key = frame->axes[to.rank - 1], rank = 0;
    int later = same_axis(symbols_of(node), &from, from.rank, &to, MAX(row, key));
    int earlier = same_axis(symbols_of(node), &from, later, &to, MIN(row, key));
    for (int i = 1; i < to.rank - 2; i++) {
        if (frame->axes[i] < frame->axes[i - 1])
            return false;
    }
    if (earlier < 0)
        return false;
    for (int axis = 0; axis < from.rank; axis++) {
        if (axis != earlier && axis != later)
            frame->axes[rank++] = axis;
    }
    frame->axes[rank++] = row < key ? earlier : later;
    frame->axes[rank++] = row < key ? later : earlier;
    frame->shape.rank = rank;
    for (int i = 0; i < rank; i++)
        frame->shape.dim[i] = from.dim[frame->axes[i]];
    return true;
}

/* What has been reshaped can no longer be broadcast. */
static bool need_full(Match *m, const Value *scores, const Frame *frame)
{
    Shape full = frame->shape;
    for (int i = 0; i < full.rank; i++)
        full.dim[frame->axes[i]] = frame->shape.dim[i];
    return shape_equal(&full, &scores->shape) ||
           decline(m, WHY_SHAPE_UNKNOWN, "a mask or V may broadcast the scores from %s to %s",
                   shape_format(m->job, &scores->shape), shape_format(m->job, &full));
}

static bool back_through_view(Match *m, const Node *node, Frame *frame)
{
    if (!need_rank(m, input_of(node, 0)) ||
        (node->op != OP_Transpose && !need_full(m, node->outputs[0], frame)))
        return false;
    return (node->op == OP_Transpose ? back_through_transpose(node, frame)
                                     : back_through_reshape(node, frame)) ||
           decline(m, WHY_STRUCTURE, "the %s '%.200s' does not keep each matrix of scores",
                   node_type(node), node_label(node));
}

static int key_axis(const Frame *frame, const Value *scores)
{
    return frame->axes[frame->shape.rank - 1] - (frame->shape.rank - rank_of(scores));
}

/* Of a step whose operand may be each row's maximum or sum. */
static bool need_reduced_keys(Match *m, const Step *step, const Frame *frame, bool of_weights)
{
    unsigned axes;
    if (step->kind != (of_weights ? STEP_ROW_SCALE : STEP_SHIFT))
        return true;
    const Node *reduction = step->operand->producer;
    int key = key_axis(frame, step->operand);
    return (key >= 0 && reduced_axes(reduction, &axes) && axes == 1U << key) ||
           decline(m, WHY_ATTRIBUTE, "the %s '%.200s' does not run over the keys alone",
                   node_type(reduction), node_label(reduction));
}

static bool carry_back(Match *m, Step steps[], int count, bool of_weights, Frame *frame)
{
    for (int i = count - 1; i >= 0; i--) {
        Step *step = &steps[i];
        if (step->kind == STEP_RESHAPE ? !back_through_view(m, step->node, frame)
                                       : !need_reduced_keys(m, step, frame, of_weights))
            return false;
        step->frame = frame->shape;
        memcpy(step->axes, frame->axes, sizeof step->axes);
    }
    return true;
}

static bool read_scores(Match *m, const Node *scores, const Frame *frame, Attention *attention)
{
    Equation equation;
    Labels order = {0};
    char inner = 0;
    if (!read_product(m, scores, &equation, &inner))
        return false;
    int rank = frame->shape.rank, padding = rank - rank_of(scores->outputs[0]);
    for (int i = 0; i < rank; i++) {
        if (frame->axes[i] >= padding)
            order[i] = equation.result[frame->axes[i] - padding];
    }
    char row = order[rank - 2], key = order[rank - 1];
    int side = label_axis(equation.operand[1], row) >= 0;
    const char *of_query = equation.operand[side], *of_key = equation.operand[!side];
    if (padding < 0 || !row || !key || strchr(of_query, key) || strchr(of_key, row))
        return decline_product(m, scores);
    order[rank - 1] = inner;
    attention->operand[QUERY] =
        operand_of(input_of(scores, side), of_query, order, frame->shape, -2);
    order[rank - 2] = key;
    attention->operand[KEY] = operand_of(input_of(scores, !side), of_key, order, frame->shape, -1);
    return true;
}

bool read_frames(Match *m, const Node *scores, const Node *softmax, const Node *values,
                 Weights *weights, Attention *attention)
{
    Frame frame = {0};
    if (!read_values(m, values, weights->value, attention, &frame) ||
        !carry_back(m, weights->steps, weights->n_steps, true, &frame))
        return false;
    if (softmax_axis(softmax) < 0 || softmax_axis(softmax) != key_axis(&frame, softmax->outputs[0]))
        return decline(m, WHY_ATTRIBUTE, "the Softmax does not run over the keys alone");
    if (!carry_back(m, attention->steps, attention->n_steps, false, &frame))
        return false;
    const Step *rows = row_scale_of(attention);
    if (rows && !is_upright(rows))
        return decline(m, WHY_STRUCTURE, "'%.200s' scales the scores by other axes than Q's",
                       node_label(rows->node));
    return read_scores(m, scores, &frame, attention);
}
