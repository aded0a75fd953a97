#include "server/verify/comparison.h"

#include <stdlib.h>
#include <string.h>

bool comparison_begin(Comparison *comparison)
{
    Runtime *runtime = comparison->runtime;
    Values *outputs = comparison->outputs;

    for (int model = 0; model < MODEL_COUNT; model++)
        if (!runtime_name_outputs(runtime, comparison->sessions[model], &outputs[model]))
            return false;
    bool same = outputs[ORIGINAL].count == outputs[RESULT].count;
    for (size_t i = 0; same && i < outputs[ORIGINAL].count; i++)
        same = strcmp(outputs[ORIGINAL].names[i], outputs[RESULT].names[i]) == 0;
    if (!same)
        text_copy(comparison->fault, sizeof comparison->fault,
                  "the result does not have the original's outputs in their order");

    comparison->differences = calloc(outputs[ORIGINAL].count + 1, sizeof(Difference));
    comparison->ran = json_array();
    comparison->refused = json_object();
    text_copy(runtime->error, sizeof runtime->error, "out of memory");
    return comparison->differences && comparison->ran && comparison->refused;
}

static bool run(Comparison *comparison, int model, const Values *inputs)
{
    return runtime_run(comparison->runtime, comparison->sessions[model], inputs,
                       &comparison->outputs[model]);
}

static json_t *describe(const OnnxfuseFeed *feed)
{
    json_t *shapes = json_object();

    for (size_t i = 0; i < feed->n_inputs; i++) {
        json_auto_t *name = text_to_json(feed->inputs[i]->name);
        json_t *dims = json_array();
        for (size_t axis = 0; axis < feed->inputs[i]->rank; axis++)
            json_array_append_new(dims, json_integer(feed->inputs[i]->dims[axis]));
        json_object_set_new(shapes, json_string_value(name), dims);
    }
    return json_pack("{so so}", "label", text_to_json(feed->label), "shapes", shapes);
}

/* Nothing is promised for an input on which the original gives a NaN. */
static const char *run_original(Comparison *comparison, const OnnxfuseFeed *feed, Values *inputs)
{
    const Values *outputs = &comparison->outputs[ORIGINAL];
    Difference own = {0};

    if (!runtime_take_feed(comparison->runtime, feed, inputs) || !run(comparison, ORIGINAL, inputs))
        return comparison->runtime->error;
    for (size_t i = 0; i < outputs->count; i++)
        difference_add(&own, comparison->runtime, outputs->values[i], outputs->values[i]);
    return own.undefined ? "it gives NaN" : NULL;
}

/* What a query without keys gets is an accident of the mask's fill value, which a lower precision
 * changes. There the result need only be finite and of the right shape. */
static void gather(Comparison *comparison, const OnnxfuseFeed *feed)
{
    bool only_faults = feed->blind_rows && !threshold_is_exact(comparison->threshold);
    const Values *outputs = comparison->outputs;

    for (size_t i = 0; i < outputs[ORIGINAL].count; i++) {
        Difference *kept = &comparison->differences[i], grown = *kept;
        difference_add(&grown, comparison->runtime, outputs[ORIGINAL].values[i],
                       outputs[RESULT].values[i]);
        if (only_faults)
            kept->fault = grown.fault;
        else
            *kept = grown;
    }
}

/* The first typical feed, or failing that the first of all. */
static void keep_for_timing(Comparison *comparison, const OnnxfuseFeed *feed, Values *inputs)
{
    if (comparison->kept.names && (comparison->kept_is_typical || !feed->typical))
        return;
    Values displaced = comparison->kept;
    comparison->kept = *inputs;
    comparison->kept_index = json_array_size(comparison->ran) - 1;
    comparison->kept_is_typical = feed->typical;
    *inputs = displaced;
}

bool comparison_try(Comparison *comparison, const OnnxfuseFeed *feed)
{
    Values inputs = {0};

    if (*comparison->fault)
        return true;
    const char *refusal = run_original(comparison, feed, &inputs);
    if (refusal) {
        if (!json_object_get(comparison->refused, feed->label))
            json_object_set_new(comparison->refused, feed->label, text_to_json(refusal));
    } else {
        json_object_del(comparison->refused, feed->label);
        json_array_append_new(comparison->ran, describe(feed));
        if (run(comparison, RESULT, &inputs))
            gather(comparison, feed);
        else
            text_append(comparison->fault, sizeof comparison->fault,
                        "the result does not run on the inputs '%s': %s", feed->label,
                        comparison->runtime->error);
        keep_for_timing(comparison, feed, &inputs);
    }
    /* An output may be an input passed through, and share its memory. */
    for (int model = 0; model < MODEL_COUNT; model++)
        values_release(comparison->runtime, &comparison->outputs[model]);
    values_free(comparison->runtime, &inputs);
    return !refusal;
}

/* Leaves two runs of the original in the outputs. */
static bool run_original_twice(Comparison *comparison)
{
    return run(comparison, ORIGINAL, &comparison->kept) &&
           runtime_run(comparison->runtime, comparison->sessions[ORIGINAL], &comparison->kept,
                       &comparison->outputs[RESULT]);
}

/* An output that disagrees with itself, as a sampled one does, says nothing about the result. */
static Judgement judge_output(Comparison *comparison, size_t index, bool *ran_twice)
{
    Judgement judgement = threshold_judge(comparison->threshold, &comparison->differences[index]);
    Difference own = {0};

    if (judgement.verdict != VERDICT_FAILED)
        return judgement;
    *ran_twice = *ran_twice || run_original_twice(comparison);
    if (*ran_twice)
        difference_add(&own, comparison->runtime, comparison->outputs[ORIGINAL].values[index],
                       comparison->outputs[RESULT].values[index]);
    if (threshold_judge(comparison->threshold, &own).verdict == VERDICT_PASSED)
        return judgement;
    return (Judgement){VERDICT_INCONCLUSIVE, "is random: the original differs from run to run"};
}

static json_t *output_to_json(const char *name, const Difference *difference, Verdict verdict)
{
    json_t *output = json_pack("{so ss sI}", "name", text_to_json(name), "status",
                               verdict_name(verdict), "elements", (json_int_t)difference->compared);

    json_object_set_new(output, "max_error", json_real(difference->max_error));
    json_object_set_new(output, "relative_error", json_real(difference_relative(difference)));
    json_object_set_new(output, "cosine", json_real(difference_cosine(difference)));
    if (difference->unequal)
        json_object_set_new(output, "unequal", json_integer((json_int_t)difference->unequal));
    return output;
}

static Verdict judge_outputs(Comparison *comparison, json_t *verification)
{
    const Values *outputs = &comparison->outputs[ORIGINAL];
    json_t *list = json_array();
    Judgement worst = {VERDICT_PASSED, ""};
    const char *culprit = NULL;
    uint64_t compared = 0;
    bool ran_twice = false;

    for (size_t i = 0; i < outputs->count; i++) {
        const Difference *difference = &comparison->differences[i];
        Judgement judgement = judge_output(comparison, i, &ran_twice);
        json_array_append_new(list,
                              output_to_json(outputs->names[i], difference, judgement.verdict));
        compared += difference->compared;
        if (judgement.verdict > worst.verdict) {
            worst = judgement;
            culprit = outputs->names[i];
        }
    }
    json_object_set_new(verification, "outputs", list);
    if (culprit)
        return status_set(verification, worst.verdict, "the output '%.200s' %s", culprit,
                          worst.reason);
    if (!compared)
        return status_set(verification, VERDICT_INCONCLUSIVE,
                          "the original gave no finite value to compare");
    size_t runs = json_array_size(comparison->ran);
    return status_set(verification, VERDICT_PASSED, "every output agrees on %zu set%s of inputs",
                      runs, runs == 1 ? "" : "s");
}

Verdict comparison_conclude(Comparison *comparison, json_t *verification)
{
    void *first_refusal = json_object_iter(comparison->refused);

    json_object_set_new(verification, "threshold", threshold_to_json(comparison->threshold));
    json_object_set(verification, "inputs", comparison->ran);
    if (first_refusal)
        json_object_set(verification, "refused_inputs", comparison->refused);
    if (*comparison->fault)
        return status_set(verification, VERDICT_FAILED, "%s", comparison->fault);
    if (json_array_size(comparison->ran) > 0)
        return judge_outputs(comparison, verification);
    return status_set(verification, VERDICT_INCONCLUSIVE,
                      "the original ran on no inputs; put some beside it as "
                      "test_data_set_0/input_0.pb and so on (%s: %s)",
                      first_refusal ? json_object_iter_key(first_refusal) : "",
                      first_refusal ? json_string_value(json_object_iter_value(first_refusal))
                                    : "");
}
