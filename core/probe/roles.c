/* An input's role is told by the first operators that do more than move its elements. */
#include <math.h>

#include "probe/ways.h"

#define MOST_FACTORS 4
#define LEAST_FILL 1000 /* a mask times this much is added to scores */

typedef struct {
    FeedInput *feed_input;
    Job *job;
    Map seen;
    bool is_truth;  /* it is read as true or false */
    bool is_number; /* it is read in a way in which no mask is */
} Trace;

static void follow(Trace *trace, const Value *value, Way way);

static void suggest(Trace *trace, Role role)
{
    if (role <= trace->feed_input->role)
        return;
    trace->feed_input->role = role;
    trace->feed_input->tables.count = 0;
}

static void suggest_table(Trace *trace, Role role, const Sym *rows, Way way)
{
    suggest(trace, role);
    if (role == trace->feed_input->role)
        PUSH(trace->job, &trace->feed_input->tables,
             (Table){rows, way.scale, way.offset, way.is_guarded, way.column});
}

/* Whether the node compares this operand with each of 0, 1, 2 and so on; and with how many. */
static bool compares_with_ramp(const Node *node, int operand, const Sym **count)
{
    const Value *ramp = is_comparison(node) ? input_of(node, !operand) : NULL;
    for (int i = 0; i < MAX_DISTANCE && ramp && ramp->producer && moves_operand(ramp->producer, 0);
         i++)
        ramp = input_of(ramp->producer, 0);
    if (!ramp || (!made_by(ramp, OP_Range) &&
                  !(ramp->tensor && ramp->tensor->count > 1 && dtype_is_numeric(ramp->type) &&
                    tensor_number(ramp->tensor, 0) == 0 && tensor_number(ramp->tensor, 1) == 1)))
        return false;
    *count = shape_span(symbols_of(node), &ramp->shape, 0, rank_of(ramp));
    return true;
}

/* Each place of the indices' last axis picks along an axis of its own. */
static void read_as_coordinates(Trace *trace, const Node *user, const Value *indices, Way way)
{
    int64_t first = attr_int(user, "batch_dims", 0), count = static_dim(indices, -1);
    bool has_all = count > 1 && static_dim(trace->feed_input->value, -1) == count;
    for (int64_t i = 0; first >= 0 && first < MAX_RANK && i < MIN(MAX(count, 1), MAX_RANK); i++) {
        way.column = has_all ? i : way.column;
        suggest_table(trace, ROLE_INDEX, dim_of(input_of(user, 0), (int)(first + i)), way);
    }
}

static const Sym *depth_of(const Node *one_hot)
{
    const Value *depth = input_of(one_hot, ONE_HOT_DEPTH);
    Number number;
    return scalar_of(depth, &number) && number >= 0 && number <= INT32_MAX
               ? sym_int(symbols_of(one_hot), (int64_t)number)
               : content_of(depth, 0);
}

static void read_as_index(Trace *trace, const Node *user, int operand, Way way)
{
    int table = user->op == OP_ScatterElements ? SCATTER_DATA : op_input(user->op, operand).table;
    const Value *rows = table < 0 ? NULL : input_of(user, table);
    int axis = rows ? normal_axis(attr_int(user, "axis", 0), rank_of(rows)) : -1;
    if (user->op == OP_GatherND || user->op == OP_ScatterND)
        read_as_coordinates(trace, user, input_of(user, operand), way);
    else if (user->op == OP_OneHot)
        suggest_table(trace, ROLE_INDEX, depth_of(user), way);
    else
        suggest_table(trace, ROLE_INDEX, axis < 0 ? NULL : dim_of(rows, axis), way);
}

/* Inputs whose sum is an index share the table out, so that the sum reaches its end and no further.
 */
static void read_as_digit(Trace *trace, const Node *user, int operand, Way way)
{
    Digit digit = way.digit;
    Way share = way;
    share.offset += way.scale * digit.spare;
    share.scale *= digit.parts;
    read_as_index(trace, user, operand, share);
    if (digit.radix > 1 && digit.radix <= INT32_MAX)
        suggest_table(
            trace, ROLE_INDEX, sym_int(symbols_of(user), (int64_t)digit.radix),
            (Way){.scale = digit.parts, .is_guarded = way.is_guarded, .column = way.column});
}

/* Whether all elements but 0, or all but 1, give the same. */
static bool reads_as_truth(const Trace *trace, const Node *node, int operand, Way way)
{
    double number;
    if (node->op == OP_Cast)
        return attr_int(node, "to", 0) == DT_BOOL;
    if (!is_comparison(node))
        return node->op == OP_And || node->op == OP_Or || node->op == OP_Xor ||
               node->op == OP_Not || (node->op == OP_Where && operand == WHERE_CONDITION);
    if (!scalar_beside(node, operand, &number) ||
        (holds_floats(trace->feed_input) && node->op != OP_Equal))
        return false;
    number = (number - way.offset) / way.scale;
    bool changes_above = (node->op == OP_Greater || node->op == OP_LessOrEqual) == (operand == 0);
    return node->op == OP_Equal ? number == 0 || number == 1
                                : (number > 0 && number < 1) || number == !changes_above;
}

/* Whether only a mask is read like this: by an attention, or to give 0 and a fill. */
static bool reads_as_mask(const Node *node, int operand, Way way)
{
    double fill;
    if (node->op == OP_Mul && scalar_beside(node, operand, &fill))
        return way.scale + way.offset == 0 && fabs(fill) >= LEAST_FILL;
    return op_input(node->op, operand).role == INPUT_MASK && node->op != OP_Where;
}

static bool has_one_for_each_row(const Value *input)
{
    return rank_of(input) == 0 || rank_of(input) == 1 || static_dim(input, -1) == 1;
}

static bool reads_as_length(const Node *user, int operand, const Sym **count)
{
    return op_input(user->op, operand).role == INPUT_LENGTH ||
           (user->op != OP_Equal && compares_with_ramp(user, operand, count));
}

/* A short list of integers that an unknown operator reads may well be a shape. */
static bool reads_as_size(const Node *user, int operand)
{
    const Value *list = input_of(user, operand);
    if (user->op == OP_Unknown)
        return domain_is_standard(user->proto->domain) && list->type == DT_INT64 &&
               rank_of(list) == 1 && static_count(list) > 0 && static_count(list) <= MAX_RANK;
    return op_input(user->op, operand).role == INPUT_SIZES || (user->op == OP_Loop && operand == 0);
}

static bool scales(const Trace *trace, const Node *user, int operand)
{
    const Value *input = trace->feed_input->value;
    return holds_floats(trace->feed_input) && static_count(input) > 0 &&
           static_count(input) <= MOST_FACTORS &&
           (user->op == OP_Mul || (user->op == OP_Div && operand == DIV_DIVISOR)) &&
           input_of(user, !operand) && static_count(input_of(user, !operand)) < 0;
}

static bool is_outer_product(const Trace *trace, const Node *user)
{
    DType type = trace->feed_input->value->type;
    return user->op == OP_MatMul && (type == DT_INT32 || type == DT_INT64) &&
           static_dim(input_of(user, MATMUL_X), -1) == 1;
}

static void read_plainly(Trace *trace, const Node *user, int operand, Way way)
{
    const Sym *rows;
    if (op_input(user->op, operand).role == INPUT_INDEX)
        read_as_index(trace, user, operand, way);
    else if (user->op == OP_Equal && compares_with_ramp(user, operand, &rows))
        suggest_table(trace, ROLE_INDEX, rows, way);
    else if (is_comparison(user))
        mark_comparison(trace->feed_input, user, operand, way);
    else if (bounds_operand(user, operand))
        mark_bounds(trace->feed_input, user, way);
    else if (is_outer_product(trace, user))
        suggest(trace, ROLE_POSITION);
    else if (scales(trace, user, operand))
        suggest(trace, ROLE_FACTOR);
}

/* The sums of a row are lengths or positions only if it is a mask. */
static void read_counts(Trace *trace, const Node *user, int operand)
{
    const Sym *count;
    InputRole role = op_input(user->op, operand).role;
    if (role == INPUT_INDEX || reads_as_length(user, operand, &count) ||
        is_outer_product(trace, user))
        suggest(trace, ROLE_MASK);
    trace->feed_input->gives_lengths |= role == INPUT_LENGTH && op_has(user->op, ATTENDS);
}

static void read_as_extent(Trace *trace, const Node *user, int operand, Way way)
{
    const Sym *count = NULL;
    if (!holds_floats(trace->feed_input) && has_one_for_each_row(trace->feed_input->value) &&
        reads_as_length(user, operand, &count))
        suggest_table(trace, ROLE_LENGTH, way.form == FORM_PLAIN && way.scale == 1 ? count : NULL,
                      way);
    else if (reads_as_size(user, operand) &&
             (way.form == FORM_PLAIN || !holds_floats(trace->feed_input)))
        suggest(trace, ROLE_SIZE);
}

/* Whether this is the sum in Where(index < 0, index + rows, index), which no usual index takes. */
static bool wraps_negatives(const Node *node, int operand)
{
    const Node *test = node->op == OP_Where ? input_of(node, WHERE_CONDITION)->producer : NULL;
    double zero;
    return test && test->op == (operand == 1 ? OP_Less : OP_GreaterOrEqual) &&
           scalar_beside(test, 0, &zero) && zero == 0 && made_by(input_of(node, operand), OP_Add);
}

/* The place of the input's last axis that this output holds alone; else -1. */
static int64_t column_in(const Value *input, const Node *user, int output)
{
    const Value *whole = input_of(user, 0), *part = user->outputs[output];
    int last = rank_of(whole) - 1;
    bool on_last = normal_axis(attr_int(user, "axis", 0), rank_of(whole)) == last;
    SliceAxis axes[MAX_RANK];
    int64_t width = static_dim(input, -1), column = -1;
    Ints picked;
    if (width < 2 || !same_shape(input, whole))
        return -1;
    if (user->op == OP_Gather && on_last && ints_of(input_of(user, GATHER_INDICES), &picked) &&
        picked.count == 1)
        return picked.at[0] < 0 ? picked.at[0] + width : picked.at[0];
    if (user->op == OP_Split && on_last && user->n_outputs == width)
        return output;
    if (user->op == OP_Slice && static_dim(part, -1) == 1 && slice_axes(user, axes))
        sym_to_int(axes[last].start, &column);
    return column;
}

/* A mask is also summed, measured, searched for its last token, added to scores and handed on. */
static bool suits_a_mask(const Node *user, int operand)
{
    return sums_operand(user, operand) || user->op == OP_Softmax ||
           op_input(user->op, operand).role == INPUT_SCORE_BIAS || user->op == OP_Shape ||
           user->op == OP_Size || user->op == OP_ArgMax || user->op == OP_ArgMin ||
           user->op == OP_ReduceMax || user->op == OP_ReduceMin || user->op == OP_NonZero ||
           user->op == OP_Return || (user->op == OP_CastLike && operand == CAST_LIKE_EXAMPLE);
}

/* Where the operand goes in or out of a body; else NULL. */
static const Value *across_body(const Node *user, int operand)
{
    const Node *owner = user->graph->owner;
    if (user->op == OP_Return)
        return owner && owner->op == OP_If ? output_of(owner, operand) : NULL;
    bool enters = user->op == OP_Scan || (user->op == OP_Loop && operand > 1);
    return enters && user->n_bodies == 1 && (size_t)operand < user->bodies[0]->inputs.count
               ? user->bodies[0]->inputs.at[operand]
               : NULL;
}

static void follow_outputs(Trace *trace, const Node *node, Way way)
{
    for (int i = 0; i < (node->op == OP_Split ? node->n_outputs : 1); i++) {
        Way own = way;
        if (!output_of(node, i))
            continue;
        if (way.column < 0 && op_has(node->op, MOVES))
            own.column = column_in(trace->feed_input->value, node, i);
        follow(trace, node->outputs[i], own);
    }
}

static void read_use(Trace *trace, const Use *use, Way way)
{
    const Node *user = use->user;
    int operand = (int)(use - user->inputs);
    job_tick(trace->job);
    if (across_body(user, operand)) {
        way.distance++;
        follow(trace, across_body(user, operand), way);
        return;
    }
    bool is_truth = way.form <= FORM_GATED && reads_as_truth(trace, user, operand, way);
    Way next = way_through(trace->feed_input, user, operand, way);
    if (way.form == FORM_COUNTED && !has_one_for_each_row(trace->feed_input->value))
        read_counts(trace, user, operand);
    else if (way.form != FORM_GATED || has_one_for_each_row(trace->feed_input->value))
        read_as_extent(trace, user, operand, way);
    if (way.form == FORM_PLAIN)
        read_plainly(trace, user, operand, way);
    else if (way.digit.parts && op_input(user->op, operand).role == INPUT_INDEX)
        read_as_digit(trace, user, operand, way);
    if (way.form <= FORM_GATED && reads_as_mask(user, operand, way))
        suggest(trace, ROLE_MASK);
    trace->is_truth |= is_truth;
    trace->is_number |= way.form <= FORM_JOINED && next.form > FORM_GATED && !is_truth &&
                        !suits_a_mask(user, operand);
    if (next.form != FORM_LOST && !is_truth && !wraps_negatives(user, operand))
        follow_outputs(trace, user, next);
}

static void follow(Trace *trace, const Value *value, Way way)
{
    void **seen = map_pointer_slot(trace->job, &trace->seen, (const char *)value + way.form);
    if (*seen || way.distance > MAX_DISTANCE)
        return;
    *seen = trace;
    FOR_USES (use, value)
        read_use(trace, use, way);
}

void feed_input_trace(FeedInput *feed_input)
{
    const Value *input = feed_input->value;
    Trace trace = {.feed_input = feed_input, .job = input->graph->model->job};
    feed_input->role = ROLE_DATA;
    feed_input->tables.count = feed_input->landmarks.count = 0;
    follow(&trace, input, (Way){.scale = 1, .column = -1});
    feed_input->is_unproved = feed_input->role != ROLE_MASK && dtype_is_integer(input->type);
    if (input->type == DT_BOOL || (trace.is_truth && !trace.is_number))
        suggest(&trace, ROLE_MASK);
    if (static_count(input) == 1 ? trace.is_truth || input->type == DT_BOOL
                                 : trace.is_truth && !dtype_is_float(input->type)) {
        feed_input_add_landmark(feed_input, 0);
        feed_input_add_landmark(feed_input, 1);
    }
    feed_input_list_words(feed_input);
    feed_input->signal = feed_input->role == ROLE_DATA ? signal_of(input) : (Signal){0};
}
