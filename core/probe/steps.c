#include "probe/steps.h"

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

/* A table of positions is read like any other, so only its input's name tells it. */
static void find_positions(FeedInput *feed_input)
{
    if (feed_input->role == ROLE_INDEX && strstr(feed_input->value->name, "position"))
        feed_input->role = ROLE_POSITION;
}

/* Whether the model lacks only an empty KV cache, a mask without padding, and positions. */
static bool implies_the_rest(Feeder *feeder, bool needs_mask)
{
    feeder_choose_sizes(feeder, feeder->scenario->wanted);
    bool starts_empty = feeder->cache && sizes_past(feeder->sizes) == 0;
    for (size_t i = 0; starts_empty && i < feeder->feed_inputs.count; i++) {
        FeedInput *feed_input = &feeder->feed_inputs.at[i];
        find_positions(feed_input);
        Role role = feed_input->role;
        bool is_implied = feed_input->next || role == ROLE_POSITION || role == ROLE_SWITCH ||
                          (role == ROLE_MASK && !needs_mask);
        if (feeder_makes(feeder, feed_input) && !is_implied)
            return false;
    }
    return starts_empty;
}

void offer_step(Job *job, const StepRequest *step, OnnxfuseTryFeed try_feed, void *context)
{
    static const Scenario steps[] = {
        {"first step", {.batch = 1, .length = 12, .side = 8, .spread = 4}, .padding = PAD_NONE},
        {"later step", {.batch = 1, .length = 1, .side = 8, .spread = 4}, .padding = PAD_NONE}};
    Feeder feeder = {try_feed,
                     context,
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
    if (step->is_prompt && !implies_the_rest(&feeder, step->needs_mask))
        return;
    while (feeder.attempt < ATTEMPT_COUNT && !feeder_offer(&feeder, feeder_wish(&feeder), false))
        feeder.attempt++;
}
