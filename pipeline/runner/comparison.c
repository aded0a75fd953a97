#include "pipeline/runner/comparison.h"

#include "pipeline/judge/detections.h"
#include "pipeline/runner/beams.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/reply.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A made set that would take longer gives way to a smaller one. */
#define LONGEST_SET_SECONDS 20.0
/* The CPU seconds above which a set that is not needed is left out. A lossy result is judged by
 * means, so there each further set tells more. */
#define LONGEST_SPARE_SET 0.25
#define LONGEST_USEFUL_SET 5.0
/* Of an error where a query may have no key: a fill of -10000 rounds its scores to a thousandth. */
#define BLIND_SHARE 0.1
#define LARGEST_CODE 1e5F /* beyond it, a float is often whole by chance */
#define RANDOM_FROM 0.01  /* the relative error between two runs of the original */

OrtSession *comparison_load(Runtime *runtime, const json_t *models, int model, bool stands_in)
{
    reply_step(model == ORIGINAL ? STEP_LOAD_ORIGINAL : STEP_LOAD_RESULT);
    OrtSession *session =
        runtime_load(runtime, path_from_json(json_array_get(models, (size_t)model)).text);
    if (session)
        return session;

    bool needs_gpu = stands_in && runtime->error_code == ORT_NOT_IMPLEMENTED;
    reply_last(model == ORIGINAL || needs_gpu ? OBSTACLE : FAULT, "the %s does not load: %s",
               model == ORIGINAL ? "original" : "result", runtime->error);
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

static bool is_affordable(const Comparison *comparison, const OnnxfuseFeed *feed)
{
    double positions = (double)feed->positions;
    bool is_spare = feed->worth == ONNXFUSE_FEED_SPARE && (comparison->exact || feed->tentative);

    if (feed->worth != ONNXFUSE_FEED_NEEDED)
        return comparison->cpu_pace * positions <=
               (is_spare ? LONGEST_SPARE_SET : LONGEST_USEFUL_SET);
    return !feed->typical || comparison->pace * positions <= LONGEST_SET_SECONDS;
}

static bool reaches_further(Comparison *comparison, const OnnxfuseFeed *feed)
{
    bool does = false;

    for (int model = 0; !does && model < MODEL_COUNT; model++) {
        Values inputs = {0};
        does = comparison->reach[model].missing &&
               runtime_take_feed(comparison->runtime, feed, comparison->narrow && model == RESULT,
                                 &inputs) &&
               reach_is_new(&comparison->reach[model], comparison->runtime, &inputs);
        values_free(comparison->runtime, &inputs);
    }
    return does;
}

static bool is_wanted(Comparison *comparison, const OnnxfuseFeed *feed, json_t *description)
{
    for (size_t i = 0; i < json_array_size(comparison->only); i++)
        if (json_equal(json_array_get(comparison->only, i), description))
            return true;
    if (!comparison->made)
        return !comparison->only;
    return (!comparison->only && !comparison->supplements && is_affordable(comparison, feed)) ||
           reaches_further(comparison, feed);
}

/* Each model goes on from the cache that it made itself, where both made one of that shape. */
static void carry_cache(Comparison *comparison, const OnnxfuseFeed *feed, size_t input,
                        Values inputs[MODEL_COUNT])
{
    Values *outputs = comparison->outputs;
    size_t output = values_find(&outputs[ORIGINAL], feed->carried[input]);

    for (int model = 0; model < MODEL_COUNT; model++)
        if (output == outputs[model].count ||
            !value_has_shape(comparison->runtime, outputs[model].values[output],
                             feed->inputs[input]))
            return;
    for (int model = 0; model < MODEL_COUNT; model++) {
        comparison->runtime->api.ReleaseValue(inputs[model].values[input]);
        inputs[model].values[input] = outputs[model].values[output];
        outputs[model].values[output] = NULL;
    }
}

/* Moves each float by an ulp, but for round ones and huge ones, which masks have, and for codes
 * such as -9999. A lone one may be a setting that the graph tests. */
static void nudge(const OnnxfuseTensor *tensor, uint32_t *bits)
{
    const uint32_t low_bits = 0xFFF, magnitude = 0x7FFFFFFF, huge = 0x70000000;
    size_t count = tensor->type == TYPE_FLOAT ? tensor->bytes / sizeof *bits : 0;

    for (size_t i = 0; count > 1 && i < count; i++) {
        float number;
        memcpy(&number, &bits[i], sizeof number);
        bool is_code = number == truncf(number) && fabsf(number) <= LARGEST_CODE;
        bits[i] ^= (bits[i] & low_bits) && (bits[i] & magnitude) < huge && !is_code;
    }
}

static bool take_feed(Comparison *comparison, const OnnxfuseFeed *feed, Values inputs[MODEL_COUNT])
{
    for (int model = 0; model < MODEL_COUNT; model++)
        if (!runtime_take_feed(comparison->runtime, feed,
                               comparison->narrow && comparison_is_optimized(comparison, model),
                               &inputs[model]))
            return false;
    for (size_t i = 0; i < feed->n_inputs; i++) {
        if (comparison->task == TASK_NOISE)
            nudge(feed->inputs[i], inputs[RESULT].owned[i]);
        if (feed->carried && feed->carried[i])
            carry_cache(comparison, feed, i, inputs);
    }
    for (int model = 0; comparison->handed && model < MODEL_COUNT; model++)
        if (!values_borrow(comparison->runtime, &inputs[model], &comparison->handed[model]))
            return false;
    return true;
}

static bool run(Comparison *comparison, int model, const OnnxfuseFeed *feed, const Values *inputs)
{
    reply_step(model == ORIGINAL ? STEP_RUN_ORIGINAL : STEP_RUN_RESULT);
    double start = runtime_clock(comparison->runtime);
    bool ran = runtime_run(comparison->runtime, comparison->sessions[model], inputs,
                           &comparison->outputs[model]);
    comparison->last_run[model] = fmax(runtime_clock(comparison->runtime) - start, 1e-9);
    reply_step(STEP_COMPARE);
    for (size_t i = 0;
         ran && !comparison_is_optimized(comparison, model) && i < comparison->outputs[model].count;
         i++)
        cut_apply(&comparison->cuts[i], comparison->runtime, feed,
                  &comparison->outputs[model].values[i]);
    return ran;
}

/* Nothing is promised for an input on which the original gives a NaN. */
static const char *run_original(Comparison *comparison, const OnnxfuseFeed *feed,
                                const Values *inputs)
{
    const Values *outputs = &comparison->outputs[ORIGINAL];

    if (!run(comparison, ORIGINAL, feed, inputs))
        return comparison->runtime->error;
    for (size_t i = 0; comparison->task != TASK_TRACE && i < outputs->count; i++)
        if (value_has_nan(comparison->runtime, outputs->values[i]))
            return "it gives NaN";
    return NULL;
}

/* A result's cache may hold once what the original's holds for each beam. The result goes on from
 * its own, so the repeated rows are only lent to the judge. */
static void add_differences(const Comparison *comparison, Difference parts[])
{
    Runtime *runtime = comparison->runtime;
    const Values *wanted = &comparison->outputs[ORIGINAL], *got = &comparison->outputs[RESULT];
    Values whole = {got->count, got->names,
                    .values = (OrtValue **)calloc(got->count + 1, sizeof(void *))};

    if (!whole.values)
        reply_last(OBSTACLE, "out of memory");
    for (size_t i = 0; i < got->count; i++) {
        if (comparison->shares_beams)
            whole.values[i] = beams_unshare(runtime, got->values[i], wanted->values[i]);
        whole.values[i] = whole.values[i] ? whole.values[i] : got->values[i];
    }
    differences_add(parts, runtime, wanted, &whole, comparison->exact);
    for (size_t i = 0; i < got->count; i++)
        if (whole.values[i] != got->values[i])
            runtime->api.ReleaseValue(whole.values[i]);
    free((void *)whole.values);
}

/* What a query without keys gets is an accident of the mask's fill value, which a lower precision
 * changes. There the result need only be finite and of the right shape. */
static void gather(Comparison *comparison, const OnnxfuseFeed *feed, const char *label)
{
    const Values *outputs = comparison->outputs;
    size_t count = outputs[ORIGINAL].count;
    Difference *parts = calloc(count + 1, sizeof *parts);

    if (!parts)
        reply_last(OBSTACLE, "out of memory");
    /* The padding of a made set is random tokens, which test as much as the others. */
    PaddedTokens padded =
        comparison->made ? (PaddedTokens){0} : cut_padded_tokens(&comparison->padding, feed);
    for (size_t i = 0; i < count; i++)
        parts[i] = (Difference){.meaning = comparison->differences[i].meaning, .padded = padded};
    add_differences(comparison, parts);
    free(padded.is_padding);
    for (size_t i = 0; i < count; i++) {
        if (feed->blind_rows)
            parts[i].max_error *= BLIND_SHARE;
        if (feed->blind_rows && !comparison->exact)
            parts[i] = (Difference){.fault = parts[i].fault};
        difference_merge(&comparison->differences[i], &parts[i], label);
    }
    free(parts);
}

/* The largest set so far says most about a larger one: in the others, fixed costs weigh more. */
static void note_pace(Comparison *comparison, const OnnxfuseFeed *feed, double seconds,
                      clock_t ticks)
{
    if (feed->positions <= comparison->most_positions)
        return;
    comparison->most_positions = feed->positions;
    comparison->pace = seconds / (double)feed->positions;
    comparison->cpu_pace = (double)ticks / CLOCKS_PER_SEC / (double)feed->positions;
}

/* A run's cost can hang on the numbers in it, so a made set may take far longer than foreseen. */
static void keep_set(Comparison *comparison, KeptSet set, Values inputs[MODEL_COUNT])
{
    bool worth_timing =
        set.typical && !(comparison->made && kept_seconds(&set) > LONGEST_SET_SECONDS);

    if (comparison->n_kept == COUNT(comparison->kept) || (comparison->n_kept && !worth_timing))
        return;
    for (int model = 0; model < MODEL_COUNT; model++) {
        set.inputs[model] = inputs[model];
        inputs[model] = (Values){0};
    }
    comparison->kept[comparison->n_kept++] = set;
}

/* Returns why the original did not run, or NULL. */
static const char *run_both(Comparison *comparison, const OnnxfuseFeed *feed, json_t *description,
                            Values inputs[MODEL_COUNT])
{
    const char *label = text_member(description, "label");
    clock_t cpu_start = clock();
    const char *refusal = take_feed(comparison, feed, inputs)
                              ? run_original(comparison, feed, &inputs[ORIGINAL])
                              : comparison->runtime->error;

    if (refusal)
        return refusal;
    json_object_del(comparison->refused, label);
    json_array_append(comparison->ran, description);
    if (!run(comparison, RESULT, feed, &inputs[RESULT])) {
        text_append(comparison->fault, sizeof comparison->fault,
                    "the result does not run on the inputs '%s': %s", label,
                    comparison->runtime->error);
        return NULL;
    }
    KeptSet set = {.label = label,
                   .typical = feed->typical && !comparison->supplements,
                   .seconds = {comparison->last_run[ORIGINAL], comparison->last_run[RESULT]}};
    if (comparison->task != TASK_RACE)
        gather(comparison, feed, label);
    note_pace(comparison, feed, kept_seconds(&set), clock() - cpu_start);
    for (int model = 0; model < MODEL_COUNT; model++)
        if (reach_is_new(&comparison->reach[model], comparison->runtime, &inputs[model]))
            reach_accept(&comparison->reach[model], comparison->runtime);
    if (!comparison->handed)
        keep_set(comparison, set, inputs);
    return NULL;
}

/* A refused run has drawn numbers in the original alone, so both start from their seeds again. */
static void reseed(Comparison *comparison)
{
    Runtime *runtime = comparison->runtime;

    for (int model = 0; comparison->seeded && model < MODEL_COUNT; model++) {
        runtime->api.ReleaseSession(comparison->sessions[model]);
        comparison->sessions[model] = runtime_load(
            runtime, path_from_json(json_array_get(comparison->seeded, (size_t)model)).text);
        if (!comparison->sessions[model])
            reply_last(OBSTACLE, "a model does not load a second time: %s", runtime->error);
    }
}

bool comparison_try(Comparison *comparison, const OnnxfuseFeed *feed)
{
    json_auto_t *description = describe(feed);
    Values inputs[MODEL_COUNT] = {0};

    if (*comparison->fault || (comparison->task == TASK_RACE && !feed->typical))
        return true;
    if (!is_wanted(comparison, feed, description)) /* only a needed one has a plainer one follow */
        return comparison->supplements || feed->worth != ONNXFUSE_FEED_NEEDED;
    const char *refusal = run_both(comparison, feed, description, inputs);
    if (refusal && !feed->tentative && !comparison->supplements)
        comparison_refuse(comparison, feed->label, refusal);
    /* The outputs stay for the next feed. One that is an input passed through is never carried. */
    for (int model = 0; model < MODEL_COUNT; model++) {
        if (refusal)
            values_release(comparison->runtime, &comparison->outputs[model]);
        values_free(comparison->runtime, &inputs[model]);
    }
    if (refusal)
        reseed(comparison);
    return !refusal;
}

void comparison_refuse(Comparison *comparison, const char *label, const char *cause)
{
    json_auto_t *key = text_to_json(label);

    if (!json_object_get(comparison->refused, json_string_value(key)))
        json_object_set_new(comparison->refused, json_string_value(key), text_to_json(cause));
}

/* An output that disagrees with itself, as that of an unknown operator may, says nothing about
 * the result. */
static void find_random_outputs(Comparison *comparison)
{
    Values *outputs = comparison->outputs;

    reply_step(STEP_RUN_ORIGINAL);
    for (int turn = 0; turn < MODEL_COUNT; turn++)
        if (!runtime_run(comparison->runtime, comparison->sessions[ORIGINAL],
                         &comparison->kept[0].inputs[ORIGINAL], &outputs[turn]))
            return;
    for (size_t i = 0; i < outputs[ORIGINAL].count; i++) {
        Difference own = {0};
        difference_add(&own, comparison->runtime, outputs[0].values[i], outputs[1].values[i]);
        comparison->differences[i].random =
            own.fault || own.unequal || difference_relative(&own) > RANDOM_FROM;
    }
}

json_t *comparison_findings(Comparison *comparison)
{
    json_t *outputs = json_array();

    if (comparison->task == TASK_COMPARE && comparison->n_kept && !*comparison->fault &&
        comparison->differences->meaning.may_be_random && !comparison->seeded)
        find_random_outputs(comparison);
    for (size_t i = 0; i < comparison->outputs[ORIGINAL].count; i++)
        json_array_append_new(outputs, difference_to_json(&comparison->differences[i],
                                                          comparison->outputs[ORIGINAL].names[i]));
    return json_pack("{sO sO so so*}", "inputs", comparison->ran, "refused_inputs",
                     comparison->refused, "outputs", outputs, FAULT,
                     *comparison->fault ? text_to_json(comparison->fault) : NULL);
}
