#include "pipeline/runner/reach.h"

#include "pipeline/runner/reply.h"

#include <stdlib.h>

enum { MOST_WEIGHTS_TOLD = 100 };

void reach_open(Reach *reach, Runtime *runtime, const char *probe, size_t count)
{
    *reach = (Reach){runtime_load(runtime, probe), .reached = calloc(count, sizeof(bool)),
                     .count = count, .missing = count};
    if (!reach->reached)
        reply_last(OBSTACLE, "out of memory");
    if (reach->probe && !runtime_name_outputs(runtime, reach->probe, &reach->flags))
        reach->probe = NULL;
}

static const float *last_flags(const Reach *reach, Runtime *runtime)
{
    Array flags;

    return reach->flags.count && array_read(runtime, reach->flags.values[0], &flags) &&
                   flags.type == TYPE_FLOAT && flags.count == reach->count
               ? flags.data
               : NULL;
}

bool reach_is_new(Reach *reach, Runtime *runtime, const Values *inputs)
{
    if (!reach->missing || !reach->probe ||
        !runtime_run(runtime, reach->probe, inputs, &reach->flags))
        return false;

    const float *flags = last_flags(reach, runtime);
    for (size_t i = 0; flags && i < reach->count; i++)
        if (flags[i] > 0 && !reach->reached[i])
            return true;
    return false;
}

void reach_accept(Reach *reach, Runtime *runtime)
{
    const float *flags = last_flags(reach, runtime);

    for (size_t i = 0; flags && i < reach->count; i++) {
        reach->missing -= flags[i] > 0 && !reach->reached[i];
        reach->reached[i] |= flags[i] > 0;
    }
}

static void list_branch(void *list, const OnnxfuseBranch *branch)
{
    json_t *weights = json_array();

    for (size_t i = 0; i < branch->n_weights && i < MOST_WEIGHTS_TOLD; i++)
        json_array_append_new(weights, text_to_json(branch->weights[i]));
    json_array_append_new(list, json_pack("{so ss sb so}", "node", text_to_json(branch->node),
                                          "branch", branch->side, "changed", branch->is_changed,
                                          "weights", weights));
}

static void list_dropped_branch(void *list, const OnnxfuseBranch *branch)
{
    if (branch->is_changed)
        list_branch(list, branch);
}

static void tell_missing(const Reach *reach, const OnnxfuseJob *job, OnnxfuseReach request)
{
    OnnxfuseError error;

    request.reached = reach->reached;
    request.count = reach->count;
    if (reach->missing && onnxfuse_tell_unreached(job, &request, &error))
        reply_last(OBSTACLE, "a model's branches cannot be read: %s", error.detail);
}

static bool has_changed(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_true(json_object_get(json_array_get(list, i), "changed")))
            return true;
    return false;
}

json_t *reach_findings(const Reach reach[2], const OnnxfuseOptions *options, const char *original,
                       const char *result)
{
    json_t *list = json_array();

    tell_missing(&reach[1], &(OnnxfuseJob){.input = result, .options = options},
                 (OnnxfuseReach){original, .visit = list_branch, .context = list});
    if (!has_changed(list))
        tell_missing(&reach[0], &(OnnxfuseJob){.input = original, .options = options},
                     (OnnxfuseReach){result, .visit = list_dropped_branch, .context = list});
    return list;
}
