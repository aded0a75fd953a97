/* A cache is a float input that grows with the past, and the output that it becomes grows alike.
 * Exporters list both in the same order. */
#include "probe/feeds.h"

enum { SHORTER_PAST = 5, LONGER_PAST = 7, LOWEST_CACHE_RANK = 3 };

typedef struct {
    const Value *value;
    int64_t dims[MAX_RANK]; /* with the shorter past */
    int axis;               /* that grows; -1 unless there is exactly one */
} Growth;

static void choose_past(Sizes *sizes, int64_t past)
{
    sizes_choose(sizes, (WantedSizes){.batch = 2, .length = 3, .past = past, .side = 8});
}

static void measure_growth(Sizes *sizes, Growth *growths, size_t count)
{
    choose_past(sizes, SHORTER_PAST);
    for (Growth *growth = growths; growth < growths + count; growth++) {
        for (int axis = 0; axis < rank_of(growth->value); axis++)
            growth->dims[axis] = sizes_value(sizes, dim_of(growth->value, axis));
    }
    choose_past(sizes, LONGER_PAST);
    for (Growth *growth = growths; growth < growths + count; growth++) {
        int growing = 0;
        for (int axis = 0; axis < rank_of(growth->value); axis++) {
            int64_t more = sizes_value(sizes, dim_of(growth->value, axis)) - growth->dims[axis];
            growing += more != 0;
            growth->axis = more == LONGER_PAST - SHORTER_PAST ? axis : growth->axis;
        }
        if (growing != 1 || !dtype_is_float(growth->value->type) ||
            rank_of(growth->value) < LOWEST_CACHE_RANK)
            growth->axis = -1;
    }
}

static bool becomes(const Growth *input, const Growth *output)
{
    if (output->axis != input->axis || output->value->type != input->value->type ||
        rank_of(output->value) != rank_of(input->value))
        return false;
    for (int axis = 0; axis < rank_of(input->value); axis++) {
        if (axis == input->axis ? output->dims[axis] <= input->dims[axis]
                                : output->dims[axis] != input->dims[axis])
            return false;
    }
    return true;
}

void link_caches(Model *model, FeedInputs *feed_inputs, Sizes *sizes)
{
    const Node *exit = model->graph->exit;
    if (!sizes_have_cache(sizes))
        return;
    size_t count = feed_inputs->count + (size_t)exit->n_inputs;
    Growth *inputs = NEW_ARRAY(model->job, Growth, count), *outputs = inputs + feed_inputs->count;
    for (size_t i = 0; i < feed_inputs->count; i++)
        inputs[i] = (Growth){feed_inputs->at[i].value, .axis = -1};
    for (int i = 0; i < exit->n_inputs; i++)
        outputs[i] = (Growth){input_of(exit, i), .axis = -1};
    measure_growth(sizes, inputs, count);

    for (size_t i = 0; i < feed_inputs->count; i++) {
        FeedInput *feed_input = &feed_inputs->at[i];
        for (int k = 0; inputs[i].axis >= 0 && !feed_input->next && k < exit->n_inputs; k++) {
            job_tick(model->job);
            if (!becomes(&inputs[i], &outputs[k]))
                continue;
            feed_input->next = model->graph->proto->output[k]->name;
            feed_input->next_length = dim_of(outputs[k].value, outputs[k].axis);
            outputs[k].axis = -1;
        }
    }
}
