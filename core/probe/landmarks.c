/* The values of an input at which the graph does something else. */
#include <math.h>

#include "probe/ways.h"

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

static void add_landmark(FeedInput *feed_input, Way way, Number number)
{
    Number element = (number - way.offset) / way.scale;
    if (holds_floats(feed_input) && static_count(feed_input->value) != 1)
        return;
    feed_input_add_landmark(feed_input, holds_floats(feed_input) ? element : floorl(element));
    feed_input_add_landmark(feed_input, holds_floats(feed_input) ? element : ceill(element));
}

/* The constant, and of an inequality its neighbour that gives the other answer. */
void mark_comparison(FeedInput *feed_input, const Node *user, int operand, Way way)
{
    const Tensor *constant = constant_beside(user, operand);
    bool changes_above = (user->op == OP_Greater || user->op == OP_LessOrEqual) == (operand == 0);
    for (uint64_t i = 0; constant && i < MIN(constant->count, MOST_LANDMARKS); i++) {
        Number number = tensor_number(constant, i);
        Number step = !holds_floats(feed_input) ? 1 : number != 0 ? fabsl(number) / 4 : 0.5;
        add_landmark(feed_input, way, number);
        if (user->op != OP_Equal)
            add_landmark(feed_input, way, changes_above ? number + step : number - step);
    }
}

void mark_bounds(FeedInput *feed_input, const Node *user, Way way)
{
    Number bound;
    for (int i = 0; i < user->n_inputs; i++) {
        if (!input_of(user, i) || !scalar_of(input_of(user, i), &bound))
            continue;
        bool is_floor = user->op == OP_Max || (user->op == OP_Clip && i == CLIP_MIN);
        add_landmark(feed_input, way, bound);
        add_landmark(feed_input, way, is_floor ? bound - 1 : bound + 1);
        add_landmark(feed_input, way, is_floor ? bound - 7 : 3 * bound + 2);
        if (user->op == OP_Mod)
            add_landmark(feed_input, way, 2 * bound);
    }
    if (user->op == OP_Abs)
        add_landmark(feed_input, way, -2);
}
