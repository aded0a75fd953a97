/* The values of an input at which the graph does something else. */
#include <math.h>

#include "probe/ways.h"
#include "request/options.h"

void feed_input_add_landmark(FeedInput *feed_input, Number number)
{
    Numbers *landmarks = &feed_input->landmarks;
    if (!(fabsl(number) <= INT32_MAX) || landmarks->count == MOST_LANDMARKS)
        return;
    for (size_t i = 0; i < landmarks->count; i++) {
        if (landmarks->at[i] == number)
            return;
    }
    PUSH(feed_input->value->graph->model->job, landmarks, number);
}

static bool holds_many_floats(const FeedInput *feed_input)
{
    return holds_floats(feed_input) && static_count(feed_input->value) != 1;
}

/* Usual floats lie on both sides of a small number anyway. A lower precision is not judged on
 * outliers, which would set the scale for all the others. */
static bool needs_far_float(const FeedInput *feed_input, Number element)
{
    const OnnxfuseOptions *options = feed_input->value->graph->model->job->request.options;
    return fabsl(element) > 1 && !(options && option_is_set(options, OPTION_PRECISION));
}

static void add_landmark(FeedInput *feed_input, Way way, Number number)
{
    Number element = (number - way.offset) / way.scale;
    if (holds_many_floats(feed_input) && !needs_far_float(feed_input, element))
        return;
    feed_input_add_landmark(feed_input, holds_floats(feed_input) ? element : floorl(element));
    feed_input_add_landmark(feed_input, holds_floats(feed_input) ? element : ceill(element));
}

/* From a constant to a neighbour on either side. */
static Number step_from(const FeedInput *feed_input, Number number)
{
    return !holds_floats(feed_input) ? 1 : number != 0 ? fabsl(number) / 4 : 0.5;
}

/* Right on any other constant, rounding would decide. */
static bool is_hit_safely(const FeedInput *feed_input, Way way, Number number)
{
    return !holds_many_floats(feed_input) ||
           (way.scale == 1 && way.offset == 0 && number == floorl(number));
}

/* The constant, and of an inequality its neighbour that gives the other answer. */
void mark_comparison(FeedInput *feed_input, const Node *user, int operand, Way way)
{
    const Tensor *constant = constant_beside(user, operand);
    bool changes_above = (user->op == OP_Greater || user->op == OP_LessOrEqual) == (operand == 0);
    for (uint64_t i = 0; constant && i < MIN(constant->count, MOST_LANDMARKS); i++) {
        Number number = tensor_number(constant, i);
        Number step = step_from(feed_input, number);
        Number before = changes_above ? number - step : number + step;
        add_landmark(feed_input, way, is_hit_safely(feed_input, way, number) ? number : before);
        if (user->op != OP_Equal)
            add_landmark(feed_input, way, changes_above ? number + step : number - step);
    }
}

static void mark_float_bound(FeedInput *feed_input, Way way, Number bound, bool is_floor)
{
    Number beyond = bound + (is_floor ? -1 : 1) * step_from(feed_input, bound);
    if (needs_far_float(feed_input, (beyond - way.offset) / way.scale))
        add_landmark(feed_input, way, beyond);
}

void mark_bounds(FeedInput *feed_input, const Node *user, Way way)
{
    Number bound;
    for (int i = 0; i < user->n_inputs; i++) {
        if (!input_of(user, i) || !scalar_of(input_of(user, i), &bound))
            continue;
        bool is_floor = user->op == OP_Max || (user->op == OP_Clip && i == CLIP_MIN);
        if (holds_floats(feed_input)) {
            mark_float_bound(feed_input, way, bound, is_floor);
            continue;
        }
        add_landmark(feed_input, way, bound);
        add_landmark(feed_input, way, is_floor ? bound - 1 : bound + 1);
        add_landmark(feed_input, way, is_floor ? bound - 7 : 3 * bound + 2);
        if (user->op == OP_Mod)
            add_landmark(feed_input, way, 2 * bound);
    }
    if (user->op == OP_Abs && !holds_floats(feed_input))
        add_landmark(feed_input, way, -2);
}
