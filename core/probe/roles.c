/* An input's role is told by the first operators that do more than move its elements. */
#include "probe/feeds.h"

#define MAX_DISTANCE 24

#define MOST_FACTORS 4

typedef struct {
    FeedInput *feed_input;
    Job *job;
    Map seen;
} Trace;

/* What has become of the input's elements on their way. */
typedef struct {
    int64_t offset; /* added to them */
    bool worked_on; /* in some other way, which only a length survives */
    int distance;
} Way;

static void follow(Trace *trace, const Value *value, Way way);

static void suggest(Trace *trace, Role role)
{
    trace->feed_input->role = MAX(trace->feed_input->role, role);
}

static void suggest_table(Trace *trace, Role role, Table table)
{
    if (role > trace->feed_input->role)
        trace->feed_input->tables.count = 0;
    suggest(trace, role);
    if (role == trace->feed_input->role)
        PUSH(trace->job, &trace->feed_input->tables, table);
}

/* The size of the table that this operand indexes. False if it is no such index. */
static bool indexes(const Node *node, int operand, const Sym **rows)
{
    if (node->op == OP_OneHot && operand == ONE_HOT_INDICES) {
        *rows = content_of(input_of(node, ONE_HOT_DEPTH), 0);
        return true;
    }
    int table = op_input(node->op, operand).table;
    if (table < 0 || !input_of(node, table))
        return false;
    int axis = normal_axis(attr_int(node, "axis", 0), rank_of(input_of(node, table)));
    *rows = axis < 0 ? NULL : dim_of(input_of(node, table), axis);
    return true;
}

static bool moves(const Node *node, int operand)
{
    return op_input(node->op, operand).role == INPUT_DATA &&
           (op_has(node->op, MOVES) || node->op == OP_Cast || node->op == OP_CastLike);
}

static bool reads_as_mask(const Node *node, int operand)
{
    switch (node->op) {
    case OP_Cast: return attr_int(node, "to", 0) == DT_BOOL;
    case OP_Sub: return operand == 1 && is_scalar(input_of(node, 0), 1);
    case OP_Equal: return is_scalar(input_of(node, !operand), 0);
    case OP_And:
    case OP_Not: return true;
    default: return op_input(node->op, operand).role == INPUT_MASK;
    }
}

/* What an Add or Sub adds to this operand, if that is a small whole constant. */
static bool shifts(const Node *node, int operand, int64_t *shift)
{
    Number number;
    if ((node->op != OP_Add && (node->op != OP_Sub || operand != 0)) || operand > 1 ||
        !dtype_is_integer(input_of(node, operand)->type) ||
        !scalar_of(input_of(node, !operand), &number) ||
        !(number >= INT32_MIN && number <= INT32_MAX))
        return false;
    *shift = (int64_t)(node->op == OP_Add ? number : -number);
    return true;
}

/* These leave the elements that lie within bounds as they are. */
static bool bounds(const Node *node, int operand)
{
    return node->op == OP_Min || node->op == OP_Max || node->op == OP_Abs ||
           ((node->op == OP_Clip || node->op == OP_Mod) && operand == 0);
}

/* Such as (length - 3) / 2 + 1 after a convolution, or the longest of a batch. */
static bool works_on_lengths(const Node *node)
{
    return node->op == OP_Add || node->op == OP_Sub || node->op == OP_Mul || node->op == OP_Div ||
           node->op == OP_Floor || node->op == OP_Ceil || node->op == OP_ReduceMax;
}

/* Whether the node compares this operand with each of 0, 1, 2 and so on; and with how many. */
static bool compares_with_ramp(const Node *node, int operand, const Sym **count)
{
    if (node->op != OP_Equal && node->op != OP_Less && node->op != OP_LessOrEqual &&
        node->op != OP_Greater && node->op != OP_GreaterOrEqual)
        return false;
    const Value *ramp = input_of(node, !operand);
    for (int i = 0; i < MAX_DISTANCE && ramp && ramp->producer && moves(ramp->producer, 0); i++)
        ramp = input_of(ramp->producer, 0);
    if (!ramp || (!made_by(ramp, OP_Range) &&
                  !(ramp->tensor && ramp->tensor->count > 1 && dtype_is_numeric(ramp->type) &&
                    tensor_number(ramp->tensor, 0) == 0 && tensor_number(ramp->tensor, 1) == 1)))
        return false;
    *count = dim_of(ramp, -1);
    return true;
}

static bool has_one_for_each_row(const Value *input)
{
    return rank_of(input) == 0 || rank_of(input) == 1 || static_dim(input, -1) == 1;
}

static void read_as_length(Trace *trace, const Node *user, int operand, Way way)
{
    const Sym *count = NULL;
    if (has_one_for_each_row(trace->feed_input->value) &&
        !dtype_is_float(trace->feed_input->value->type) &&
        (op_input(user->op, operand).role == INPUT_LENGTH ||
         (user->op != OP_Equal && compares_with_ramp(user, operand, &count))))
        suggest_table(trace, ROLE_LENGTH, (Table){way.worked_on ? NULL : count, 0});
}

static bool scales(const Trace *trace, const Node *user, int operand)
{
    const Value *input = trace->feed_input->value;
    return dtype_is_float(input->type) && static_count(input) > 0 &&
           static_count(input) <= MOST_FACTORS &&
           (user->op == OP_Mul || (user->op == OP_Div && operand == DIV_DIVISOR)) &&
           input_of(user, !operand) && static_count(input_of(user, !operand)) < 0;
}

static void read_plainly(Trace *trace, const Node *user, int operand, Way way)
{
    const Value *input = trace->feed_input->value;
    const Sym *rows;
    if (reads_as_mask(user, operand) && !(rank_of(input) == 1 && user->op == OP_Equal))
        suggest(trace, ROLE_MASK);
    if (user->op == OP_If && static_count(input) == 1)
        suggest(trace, ROLE_SWITCH);
    else if (indexes(user, operand, &rows) ||
             (user->op == OP_Equal && compares_with_ramp(user, operand, &rows)))
        suggest_table(trace, ROLE_INDEX, (Table){rows, way.offset});
    else if (user->op == OP_MatMul && dtype_is_integer(input->type))
        suggest(trace, ROLE_POSITION);
    else if (op_input(user->op, operand).role == INPUT_SIZES)
        suggest(trace, ROLE_SIZE);
    else if (scales(trace, user, operand))
        suggest(trace, ROLE_FACTOR);
}

static void read_use(Trace *trace, const Use *use, Way way)
{
    const Node *user = use->user;
    int operand = (int)(use - user->inputs);
    int64_t shift = 0;
    job_tick(trace->job);
    read_as_length(trace, user, operand, way);
    if (!way.worked_on)
        read_plainly(trace, user, operand, way);
    bool intact = moves(user, operand) || bounds(user, operand) || shifts(user, operand, &shift) ||
                  user->op == OP_Not;
    if (output_of(user, 0) &&
        (intact || (works_on_lengths(user) && has_one_for_each_row(trace->feed_input->value))))
        follow(trace, user->outputs[0],
               (Way){way.offset + shift, way.worked_on || !intact, way.distance + 1});
}

static void follow(Trace *trace, const Value *value, Way way)
{
    void **seen = map_pointer_slot(trace->job, &trace->seen, (const char *)value + way.worked_on);
    if (*seen || way.distance > MAX_DISTANCE)
        return;
    *seen = trace;
    FOR_USES (use, value)
        read_use(trace, use, way);
}

void feed_input_trace(FeedInput *feed_input)
{
    DType type = feed_input->value->type;
    follow(&(Trace){feed_input, feed_input->value->graph->model->job, {0}}, feed_input->value,
           (Way){0});
    /* Zeros and ones are valid for nearly any use of whole numbers. Bytes are pixels. */
    if (feed_input->role == ROLE_DATA && (type == DT_BOOL || type == DT_INT32 || type == DT_INT64))
        feed_input->role = ROLE_MASK;
}

FeedInputs feed_inputs_of(Model *model)
{
    FeedInputs feed_inputs = {0};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        FeedInput feed_input = {.value = model->graph->inputs.at[i]};
        if (feed_input.value->initializer)
            continue;
        feed_input_trace(&feed_input);
        PUSH(model->job, &feed_inputs, feed_input);
    }
    return feed_inputs;
}
