#include "pipeline/verify.h"

#include "pipeline/judge/judge.h"
#include "pipeline/options.h"

#include <float.h>
#include <string.h>
#include <unistd.h>

#define MEASURED 0.8        /* on the progress bar; the rest is for the noise */
#define CLEARLY_SLOWER 0.95 /* even the high end of the speed-up is below it */
#define CHAIN_SLACK 5 /* the errors of its models add up, and it runs one set of few rows */

typedef struct {
    const Check *check;
    const OnnxfuseOptions *options;
    json_t *findings, *outputs;
    Threshold threshold;
    json_t *verification;
} Trial;

static json_t *finding(const Trial *trial, const char *key)
{
    return json_object_get(trial->findings, key);
}

static bool has_logits(const json_t *outputs)
{
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (json_object_get(json_array_get(outputs, i), "kl"))
            return true;
    return false;
}

static const json_t *noise_of(const Trial *trial, const json_t *output)
{
    const json_t *outputs = json_object_get(trial->check->baseline->noise, "outputs");

    for (size_t i = 0; !trial->threshold.given && i < json_array_size(outputs); i++)
        if (json_equal(json_object_get(json_array_get(outputs, i), "name"),
                       json_object_get(output, "name")))
            return json_array_get(outputs, i);
    return NULL;
}

static bool is_exact_job(const Trial *trial)
{
    return strcmp(onnxfuse_options_get(trial->options, "precision"), "keep") == 0;
}

static Judgement judge(const Trial *trial, const json_t *output)
{
    return judge_output(&trial->threshold, output,
                        is_exact_job(trial) ? noise_of(trial, output) : NULL);
}

/* It takes as long again as the comparison, so only a result that would fail asks for it. */
static bool needs_noise(const Trial *trial)
{
    if (!is_exact_job(trial) || trial->threshold.given || trial->check->baseline->noise)
        return false;
    for (size_t i = 0; i < json_array_size(trial->outputs); i++)
        if (judge(trial, json_array_get(trial->outputs, i)).verdict == VERDICT_FAILED)
            return true;
    return false;
}

static bool measure_noise(const Trial *trial, Problem *problem)
{
    Check check = *trial->check;
    Baseline *baseline = check.baseline;
    Path copy = path_format("%s/nudged.onnx", baseline->scratch);
    OnnxfuseError error;

    check.timed = false;
    check.progress = progress_part(&check.progress, MEASURED, 1);
    if (check.chain)
        return (baseline->noise = check_run_chain(&check, TASK_NOISE, problem)) != NULL;
    OnnxfuseJob job = check_job(&check, baseline->original, copy.text);
    if (onnxfuse_nudge(&job, &error) == ONNXFUSE_OK)
        baseline->noise = check_run(&check, TASK_NOISE, baseline->original, copy.text, problem);
    else if (progress_report(&check.progress, "verify", 0, problem))
        baseline->noise = json_pack("{ss}", "obstacle", error.detail);
    unlink(copy.text);
    unlink(PATH("%s.data", copy.text));
    return baseline->noise != NULL;
}

static json_t *report_output(const Trial *trial, json_t *output, const Judgement *judgement)
{
    json_t *entry = json_copy(output);
    const json_t *noise = is_exact_job(trial) ? noise_of(trial, output) : NULL;
    const char *measure = threshold_measure(&trial->threshold);

    json_object_del(entry, "evidence");
    json_object_set_new(entry, "status", json_string(verdict_name(judgement->verdict)));
    if (*judgement->inputs)
        json_object_set_new(entry, "worst_inputs", json_string(judgement->inputs));
    json_object_set(
        entry, "noise",
        json_object_get(noise, json_object_get(noise, measure) ? measure : "cosine_distance"));
    return entry;
}

static void tell_worst(const Trial *trial, const char *name, const Judgement *worst)
{
    status_set(trial->verification, worst->verdict, "the output '%.200s' %s", name, worst->reason);
    if (*worst->inputs)
        status_add(trial->verification, "it is worst on the inputs '%.200s'", worst->inputs);
    json_object_set_new(trial->verification, "worst",
                        json_pack("{ss ss so*}", "output", name, "inputs", worst->inputs, "excess",
                                  worst->excess < DBL_MAX ? json_real(worst->excess) : NULL));
}

static void judge_outputs(const Trial *trial)
{
    json_t *entries = json_array(), *output;
    Judgement worst = {.excess = -1};
    const char *worst_name = "";
    bool compared = false, by_noise = false;
    size_t index, sets = json_array_size(finding(trial, "inputs"));

    json_array_foreach (trial->outputs, index, output) {
        Judgement judgement = judge(trial, output);
        json_array_append_new(entries, report_output(trial, output, &judgement));
        compared |= json_integer_value(json_object_get(output, "elements")) > 0;
        by_noise |= judgement.by_noise;
        if (judgement_is_worse(&judgement, &worst)) {
            worst = judgement;
            worst_name = text_member(output, "name");
        }
    }
    json_object_set_new(trial->verification, "outputs", entries);
    if (worst.verdict != VERDICT_PASSED)
        tell_worst(trial, worst_name, &worst);
    else if (!compared)
        status_set(trial->verification, VERDICT_INCONCLUSIVE,
                   "the original gave no finite value to compare");
    else
        status_set(trial->verification, VERDICT_PASSED,
                   "every output agrees on %zu set%s of inputs%s", sets, sets == 1 ? "" : "s",
                   by_noise ? ", to within the original's own noise" : "");
}

static void tell_no_inputs(const Trial *trial)
{
    void *first = json_object_iter(finding(trial, "refused_inputs"));
    const char *cause = first ? json_string_value(json_object_iter_value(first)) : NULL;

    status_set(trial->verification, VERDICT_INCONCLUSIVE,
               "the original ran on no inputs; put some beside it as test_data_set_0/input_0.pb "
               "and so on (%s: %s)",
               first ? json_object_iter_key(first) : "", cause ? cause : "");
}

/* Why `findings` has no outputs. */
static const char *cause_of(const json_t *findings)
{
    return text_member(findings, json_object_get(findings, "obstacle") ? "obstacle" : "mishap");
}

static bool conclude(Trial *trial, Problem *problem)
{
    Baseline *baseline = trial->check->baseline;

    if (finding(trial, "fault")) {
        status_set(trial->verification, VERDICT_FAILED, "%s",
                   text_member(trial->findings, "fault"));
    } else if (!trial->outputs) {
        bool result_alone = json_is_true(finding(trial, "result_alone"));
        status_set(trial->verification, result_alone ? VERDICT_FAILED : VERDICT_INCONCLUSIVE,
                   "%s%s", result_alone ? "the result alone did not finish: " : "",
                   cause_of(trial->findings));
    } else if (json_array_size(finding(trial, "inputs")) == 0) {
        tell_no_inputs(trial);
    } else {
        if (!baseline->sets)
            baseline->sets = json_incref(finding(trial, "inputs"));
        if (needs_noise(trial) && !measure_noise(trial, problem))
            return false;
        judge_outputs(trial);
    }
    return true;
}

static void add_remarks(const Trial *trial)
{
    const json_t *noise = trial->check->baseline->noise;
    json_int_t given = json_integer_value(finding(trial, "given"));
    json_int_t ran = json_integer_value(finding(trial, "given_ran"));
    json_int_t spelled_out = json_integer_value(finding(trial, "spelled_out"));

    if (trial->outputs && finding(trial, "mishap"))
        status_add(trial->verification, "%s", text_member(trial->findings, "mishap"));
    if (noise && *cause_of(noise))
        status_add(trial->verification, "the original's own noise is not known: %s",
                   cause_of(noise));
    if (ran >= 0 && ran < given && !finding(trial, "fault"))
        status_add(trial->verification, "%lld of the %lld given sets did not fit the original",
                   given - ran, given);
    if (finding(trial, "spelled_out"))
        status_add(trial->verification, "there is no CUDA provider, so both ran on the CPU");
    if (spelled_out)
        status_add(trial->verification, "%lld GPU-only nodes were spelled out in standard ones",
                   spelled_out);
}

static bool is_given_set(const char *label)
{
    return text_starts_with(label, "test_data_set_");
}

json_t *verification_misfit(const json_t *verification)
{
    const json_t *first_run = json_array_get(json_object_get(verification, "inputs"), 0);
    json_t *refused = json_object_get(verification, "refused_inputs");
    void *first = json_object_iter(refused); /* the given sets are tried before any made one */

    if (!first || !is_given_set(json_object_iter_key(first)))
        return NULL;
    return json_sprintf(
        "%s (%s: %s)",
        is_given_set(text_member(first_run, "label"))
            ? "some of the given inputs did not fit the original, and were left out"
            : "the given inputs did not fit the original, so random ones were tried",
        json_object_iter_key(first), json_string_value(json_object_iter_value(first)));
}

static double speedup_high(const json_t *timing)
{
    return json_number_value(json_object_get(timing, "speedup_high"));
}

const json_t *verification_slowdown(const json_t *verification)
{
    const json_t *sets = json_object_get(json_object_get(verification, "latency"), "sets");
    const json_t *slowest = NULL;

    for (size_t i = 0; i < json_array_size(sets); i++)
        if (speedup_high(json_array_get(sets, i)) <
            (slowest ? speedup_high(slowest) : CLEARLY_SLOWER))
            slowest = json_array_get(sets, i);
    return slowest;
}

static void add_latency(const Trial *trial)
{
    json_t *timings = finding(trial, "timings"), *latency = json_copy(json_array_get(timings, 0));

    json_object_set(latency, "sets", timings);
    if (json_object_set_new(trial->verification, "latency", latency) == 0)
        json_object_set_new(latency, "slower",
                            json_boolean(verification_slowdown(trial->verification)));
}

static void add_hint(const Trial *trial)
{
    const char *own_inputs = json_integer_value(finding(trial, "given_ran"))
                                 ? ""
                                 : "give real inputs as test_data_set_0/input_0.pb, ";
    bool by_figure = json_object_get(trial->verification, "worst");
    json_t *hint;

    if (status_of(trial->verification) != VERDICT_FAILED)
        return;
    if (!by_figure)
        hint = json_string("check that ort_library and the options are those that you deploy");
    else if (is_exact_job(trial))
        hint = json_string("if an error of this size is acceptable, allow it with tolerance");
    else
        hint = json_sprintf(
            "%s%sor allow more with tolerance",
            trial->check->chain || options_have(trial->check->options, "repair", "on")
                ? "use a higher precision, "
                : "use repair=on, which keeps the sensitive parts in higher precision, ",
            own_inputs);
    json_object_set_new(trial->verification, "hint", hint);
}

static void copy_findings(const Trial *trial)
{
    static const char *const keys[] = {"runtime",     "provider", "library_loads",
                                       "confinement", "inputs",   "spelled_out"};

    for (size_t i = 0; i < COUNT(keys); i++)
        json_object_set(trial->verification, keys[i], finding(trial, keys[i]));
    if (json_object_size(finding(trial, "refused_inputs")))
        json_object_set(trial->verification, "refused_inputs", finding(trial, "refused_inputs"));
    if (finding(trial, "coarsest"))
        json_object_set_new(trial->verification, "threshold", threshold_to_json(&trial->threshold));
}

static bool try_result(Trial *trial, Problem *problem)
{
    Check measuring = *trial->check;

    measuring.progress = progress_part(&measuring.progress, 0, MEASURED);
    json_auto_t *findings = measuring.chain ? check_run_chain(&measuring, TASK_COMPARE, problem) : check_run(&measuring, TASK_COMPARE, measuring.baseline->original,
                                      measuring.result, problem);
    if (!findings)
        return false;
    trial->findings = findings;
    trial->outputs = finding(trial, "outputs");
    trial->threshold = threshold_choose((int32_t)json_integer_value(finding(trial, "coarsest")),
                                        onnxfuse_options_get(trial->options, "precision"),
                                        has_logits(trial->outputs),
                                        onnxfuse_options_get(trial->options, "tolerance"));
    if (measuring.chain)
        threshold_scale(&trial->threshold, CHAIN_SLACK);
    copy_findings(trial);
    if (!conclude(trial, problem))
        return false;
    add_remarks(trial);
    add_latency(trial);
    add_hint(trial);
    return true;
}

json_t *verify_result(const Check *check, Problem *problem)
{
    json_auto_t *verification = json_pack("{ss ss}", "status", "", "detail", "");
    OnnxfuseOptions *options = options_parse(check->options, problem);
    bool ok = options && (verification || FAIL_MEMORY(problem)) &&
              try_result(&(Trial){check, options, .verification = verification}, problem);

    onnxfuse_options_free(options);
    return ok ? json_incref(verification) : NULL;
}
