/* A switch is an input of one element that an If's condition is computed from, or an optional
 * input. The model is studied anew for each combination of their settings. */
#include <math.h>

#include "probe/feeds.h"

enum { MAX_DISTANCE = 12, MOST_COMBINATIONS = 24 };
enum { LARGE_SETTING = 100 };

static bool decides_branch(const Value *value, int distance, uint64_t mark)
{
    FOR_USES (use, value) {
        Node *user = use->user;
        const Value *result = output_of(user, 0);
        job_tick(user->graph->model->job);
        if (user->op == OP_If)
            return true;
        if (user->visit == mark || user->op == OP_Shape || !result || static_count(result) != 1)
            continue;
        user->visit = mark;
        if (distance < MAX_DISTANCE && decides_branch(result, distance + 1, mark))
            return true;
    }
    return false;
}

/* Besides the constants, one value that is none of them. Half of a sample rate is another.
 * An integer may also be computed with, as a step is, so it gets a large one too. */
static void complete_settings(FeedInput *feed_input)
{
    Numbers *settings = &feed_input->landmarks;
    Number largest = 0;
    size_t before = settings->count;
    if (feed_input->value->type == DT_BOOL || !before) {
        settings->count = 0;
        feed_input_add_landmark(feed_input, 0);
        feed_input_add_landmark(feed_input, 1);
        return;
    }
    for (size_t i = 0; i < before; i++)
        largest = MAX(largest, settings->at[i]);
    feed_input_add_landmark(feed_input, floorl(largest / 2));
    if (dtype_is_integer(feed_input->value->type) && 2 * largest < LARGE_SETTING)
        feed_input_add_landmark(feed_input, LARGE_SETTING);
    else if (settings->count == before)
        feed_input_add_landmark(feed_input, 2 * largest + 1);
}

void switches_find(FeedInputs *feed_inputs)
{
    for (size_t i = 0; i < feed_inputs->count; i++) {
        FeedInput *feed_input = &feed_inputs->at[i];
        const Value *input = feed_input->value;
        if (static_count(input) != 1 || feed_input->kind != ONNXFUSE_TENSOR ||
            !dtype_is_numeric(input->type) || feed_input->role == ROLE_INDEX ||
            feed_input->role == ROLE_LENGTH ||
            (dtype_is_float(input->type) && !feed_input->landmarks.count) ||
            !decides_branch(input, 0, model_new_visit(input->graph->model)))
            continue;
        feed_input->role = ROLE_SWITCH;
        complete_settings(feed_input);
    }
}

/* The last setting of an optional input is to be absent. */
static size_t settings_of(const FeedInput *feed_input)
{
    return (feed_input->role == ROLE_SWITCH ? feed_input->landmarks.count : 1) +
           feed_input->is_optional;
}

size_t switches_combinations(const FeedInputs *feed_inputs)
{
    size_t count = 1;
    for (size_t i = 0; i < feed_inputs->count; i++)
        count = MIN(count * settings_of(&feed_inputs->at[i]), MOST_COMBINATIONS);
    return count;
}

/* Each switch is a digit. The first digit is added to the others, so that the first combinations
 * already move every switch. */
static void choose_settings(FeedInputs *feed_inputs, size_t combination)
{
    size_t first = SIZE_MAX;
    for (size_t i = 0; i < feed_inputs->count; i++) {
        FeedInput *feed_input = &feed_inputs->at[i];
        size_t count = settings_of(feed_input), digit = combination % count;
        size_t choice = first == SIZE_MAX ? digit : (digit + first) % count;
        combination /= count;
        first = first == SIZE_MAX && count > 1 ? digit : first;
        feed_input->is_absent = feed_input->is_optional && choice == count - 1;
        if (feed_input->role == ROLE_SWITCH && !feed_input->is_absent)
            feed_input->setting = feed_input->landmarks.at[choice];
    }
}

static const char *label_of(Job *job, const FeedInputs *feed_inputs)
{
    const char *label = "";
    for (size_t i = 0; i < feed_inputs->count; i++) {
        const FeedInput *feed_input = &feed_inputs->at[i];
        const char *name = feed_input->value->name;
        if (feed_input->is_absent)
            label = job_format(job, "%.200s, without %.40s", label, name);
        else if (feed_input->role != ROLE_SWITCH)
            continue;
        else if (feed_input->value->type == DT_BOOL)
            label = job_format(job, "%.200s, switch %s", label,
                               feed_input->setting != 0 ? "on" : "off");
        else
            label = job_format(job, "%.200s, %.40s=%Lg", label, name, feed_input->setting);
    }
    return label;
}

static bool make_constant(Model *model, const FeedInput *feed_input)
{
    Value *input = feed_input->value;
    int64_t dims[MAX_RANK];
    if (feed_input->role != ROLE_SWITCH || !shape_to_ints(&input->shape, dims) ||
        !(dtype_is_float(input->type) || dtype_holds(input->type, feed_input->setting)))
        return false;
    TensorType type = {input->type, rank_of(input), dims};
    value_replace(input, facts_constant(model, tensor_from_numbers(&model->tensors, type,
                                                                   &feed_input->setting)));
    return true;
}

static void hoist_taken_branches(Model *model)
{
    FOR_NODES (node, model->graph) {
        Graph *branch = node->op == OP_If ? taken_branch(node) : NULL;
        if (!branch || branch->inputs.count || branch->opaque.count)
            continue;
        graph_hoist(branch);
        for (int i = 0; i < node->n_outputs; i++) {
            if (node->outputs[i])
                value_replace(node->outputs[i], input_of(branch->exit, i));
        }
    }
    graph_prune(model->graph);
}

/* Leaves only the branches that the switches choose, so that their demands hold for all. */
const char *switches_throw(Model *model, FeedInputs *feed_inputs, size_t combination)
{
    bool thrown = false;
    choose_settings(feed_inputs, combination);
    for (size_t i = 0; i < feed_inputs->count; i++)
        thrown |= make_constant(model, &feed_inputs->at[i]);
    if (thrown) {
        facts_rebuild(model);
        hoist_taken_branches(model);
        facts_rebuild(model);
    }
    return label_of(model->job, feed_inputs);
}
