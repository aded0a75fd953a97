/* The inputs of one run in a chain of models. */
#include "api/program.h"

#include "probe/feeder.h"

/* False if a size that the model fixes, or that the options pin, is not the given one. */
static bool fix_sizes(Feeder *feeder, const OnnxfuseTensor *given)
{
    for (size_t i = 0; i < feeder->feed_inputs.count; i++) {
        const Value *input = feeder->feed_inputs.at[i].value;
        if (strcmp(input->name, given->name) != 0 || rank_of(input) != (int)given->rank)
            continue;
        for (int axis = 0; axis < rank_of(input); axis++) {
            if (static_dim(input, axis) >= 0 && static_dim(input, axis) != given->dims[axis])
                return false;
            sizes_fix(feeder->sizes, dim_of(input, axis), given->dims[axis]);
        }
    }
    return true;
}

static void offer_step(Job *job, void *context)
{
    static const Scenario steps[] = {
        {"first step", {.batch = 1, .length = 12, .side = 8, .spread = 4}, .padding = PAD_NONE},
        {"later step", {.batch = 1, .length = 1, .side = 8, .spread = 4}, .padding = PAD_NONE}};
    const OnnxfuseStep *step = context;
    Feeder feeder = {step->try_feed,
                     step->context,
                     job,
                     {.job = job},
                     .given = step->given,
                     .n_given = step->n_given,
                     .scenario = &steps[step->is_later],
                     .combination = step->is_later};
    feeder_study(&feeder);
    for (size_t i = 0; i < step->n_given; i++) {
        if (!fix_sizes(&feeder, &step->given[i]))
            return;
    }
    while (feeder.attempt < ATTEMPT_COUNT && !feeder_offer(&feeder, feeder_wish(&feeder), false))
        feeder.attempt++;
}

OnnxfuseStatus onnxfuse_make_step_feed(const OnnxfuseJob *job, const OnnxfuseStep *step,
                                       OnnxfuseError *error)
{
    return job_run(job, error, offer_step, (void *)step);
}
