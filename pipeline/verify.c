#include "pipeline/verify.h"

#include "pipeline/options.h"
#include "pipeline/samples/find.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEASURED 0.8  /* on the progress bar; the rest is for the noise */
#define CHAIN_SLACK 5 /* the errors of its models add up, and it runs one set of few rows */

typedef struct {
    const Check *check;
    const Findings *findings;
    Verification *verification;
    Problem *problem;
} Trial;

static bool has_logits(const Findings *findings)
{
    for (size_t i = 0; i < findings->n_outputs; i++)
        if (findings->outputs[i].logit_rows)
            return true;
    return false;
}

static bool allows_noise(const Trial *trial)
{
    return options_are_exact(trial->check->options) && !trial->verification->threshold.given;
}

static const OutputFigures *noise_of(const Trial *trial, const OutputFigures *output)
{
    const Findings *noise = trial->check->baseline->noise;

    for (size_t i = 0; noise && allows_noise(trial) && i < noise->n_outputs; i++)
        if (strcmp(noise->outputs[i].name, output->name) == 0)
            return &noise->outputs[i];
    return NULL;
}

/* It takes as long again as the comparison, so only a result that would fail asks for it. */
static bool needs_noise(const Trial *trial)
{
    if (!allows_noise(trial) || trial->check->baseline->noise)
        return false;
    for (size_t i = 0; i < trial->findings->n_outputs; i++)
        if (judge_output(&trial->verification->threshold, &trial->findings->outputs[i], NULL)
                .verdict == VERDICT_FAILED)
            return true;
    return false;
}

static bool measure_noise(const Trial *trial)
{
    Check check = *trial->check;
    Baseline *baseline = check.baseline;
    Path copy = path_format("%s/nudged.onnx", baseline->scratch);
    OnnxfuseError error;

    check.timed = false;
    check.deadline =
        progress_clock() + baseline->settings->max_verify_time; /* timing may have used it up */
    check.progress = progress_part(&check.progress, MEASURED, 1);
    if (check.chain) {
        baseline->noise = check_run_chain(&check, TASK_NOISE, trial->problem);
        return baseline->noise != NULL;
    }
    OnnxfuseJob job = check_job(&check, baseline->original, copy.text);
    if (onnxfuse_nudge(&job, &error) == ONNXFUSE_OK)
        baseline->noise =
            check_run(&check, TASK_NOISE, baseline->original, copy.text, trial->problem);
    else if (progress_report(&check.progress, "verify", 0, trial->problem))
        baseline->noise = findings_of_obstacle(error.detail, trial->problem);
    unlink(copy.text);
    unlink(PATH("%s.data", copy.text));
    return baseline->noise != NULL;
}

static Judgement judge(const Trial *trial, size_t index)
{
    const Threshold *threshold = &trial->verification->threshold;
    const OutputFigures *figures = &trial->findings->outputs[index];
    const OutputFigures *noise = noise_of(trial, figures);
    Judgement judgement = judge_output(threshold, figures, noise);

    trial->verification->outputs[index] =
        (JudgedOutput){figures, judgement.verdict, judgement.inputs, noise && noise->measured,
                       noise ? threshold_figure(threshold, noise) : 0};
    return judgement;
}

static void tell_worst(Verification *verification, size_t index, const Judgement *worst)
{
    verification->worst = &verification->outputs[index];
    verification->excess = worst->excess;
    verification_conclude(verification, worst->verdict, "the output '%.200s' %s",
                          verification->findings->outputs[index].name, worst->reason);
    if (*worst->inputs)
        verification_remark(verification, "it is worst on the inputs '%.200s'", worst->inputs);
}

static bool judge_outputs(const Trial *trial)
{
    const Findings *findings = trial->findings;
    Verification *verification = trial->verification;
    Judgement worst = {.excess = -1};
    bool compared = false, by_noise = false;
    size_t worst_index = 0, sets = json_array_size(findings->sets);

    verification->outputs = calloc(findings->n_outputs + 1, sizeof *verification->outputs);
    if (!verification->outputs)
        return FAIL_MEMORY(trial->problem);
    for (size_t i = 0; i < findings->n_outputs; i++) {
        Judgement judgement = judge(trial, i);
        compared |= findings->outputs[i].elements > 0;
        by_noise |= judgement.by_noise;
        if (judgement_is_worse(&judgement, &worst)) {
            worst = judgement;
            worst_index = i;
        }
    }
    Unreached untried = findings_first_untried(findings);
    if (worst.verdict != VERDICT_PASSED)
        tell_worst(verification, worst_index, &worst);
    else if (!compared)
        verification_conclude(verification, VERDICT_INCONCLUSIVE,
                              "the original gave no finite value to compare");
    else if (untried.node)
        verification_conclude(verification, VERDICT_INCONCLUSIVE,
                              "the %.4s branch of '%.200s' was changed, and no input reached it; "
                              "give inputs that do",
                              untried.branch, untried.node);
    else
        verification_conclude(
            verification, VERDICT_PASSED, "every output agrees on %zu set%s of inputs%s", sets,
            sets == 1 ? "" : "s", by_noise ? ", to within the original's own noise" : "");
    return true;
}

static void tell_no_inputs(Verification *verification)
{
    Refusal first = verification_refusal(verification);

    verification_conclude(
        verification, VERDICT_INCONCLUSIVE,
        "the original ran on no inputs; give some as .npz files, with --feeds or in the upload "
        "(%s: %s)",
        first.label, first.cause);
}

static bool conclude(const Trial *trial)
{
    const Findings *findings = trial->findings;
    Baseline *baseline = trial->check->baseline;

    if (*findings->fault) {
        verification_conclude(trial->verification, VERDICT_FAILED, "%s", findings->fault);
    } else if (!findings->compared) {
        bool alone = findings->result_alone;
        verification_conclude(trial->verification, alone ? VERDICT_FAILED : VERDICT_INCONCLUSIVE,
                              "%s%s", alone ? "the result alone did not finish: " : "",
                              findings_cause(findings));
    } else if (json_array_size(findings->sets) == 0) {
        tell_no_inputs(trial->verification);
    } else {
        if (!baseline->sets) {
            baseline->sets = json_incref(findings->sets);
            baseline->refusals = json_incref(findings->refusals);
        }
        return (!needs_noise(trial) || measure_noise(trial)) && judge_outputs(trial);
    }
    return true;
}

static void add_remarks(const Trial *trial)
{
    const Findings *findings = trial->findings, *noise = trial->check->baseline->noise;
    Verification *verification = trial->verification;
    size_t unreached = json_array_size(findings->unreached);
    const Baseline *baseline = trial->check->baseline;
    const char *stray = samples_stray(baseline->samples, baseline->original);

    if (findings->compared && *findings->mishap)
        verification_remark(verification, "%s", findings->mishap);
    if (noise && *findings_cause(noise))
        verification_remark(verification, "the original's own noise is not known: %s",
                            findings_cause(noise));
    if (findings->given_ran < findings->given && !*findings->fault)
        verification_remark(verification,
                            "%" PRId64 " of the %" PRId64 " given sets did not fit the original",
                            findings->given - findings->given_ran, findings->given);
    if (*stray && !findings->given && !trial->check->chain)
        verification_remark(verification, "'%.200s' was not used: no array has an input's name",
                            stray);
    if (unreached && verification->verdict == VERDICT_PASSED)
        verification_remark(verification, "no input reached %zu unchanged branch%s", unreached,
                            unreached == 1 ? "" : "es");
    if (findings->stood_in)
        verification_remark(verification, "there is no %s provider, so both ran on the CPU",
                            option_is(trial->check->options, "target", "cuda") ? "CUDA" : "WebGPU");
    if (findings->in_software)
        verification_remark(verification, "the adapter is no GPU, so nothing was timed");
    if (findings->spelled_out)
        verification_remark(verification,
                            "%" PRId64 " GPU-only nodes were decomposed into standard operators",
                            findings->spelled_out);
}

/* A failure in a release that the result was not made for says nothing about the result. */
static bool excuse_older_library(const Trial *trial)
{
    const char *release = trial->findings->runtime, *needed = trial->check->min_runtime;
    Verification *verification = trial->verification;

    if (!*release || !needed || strverscmp(release, needed) >= 0)
        return false;
    verification_conclude(verification, VERDICT_INCONCLUSIVE,
                          "ort_library is ONNX Runtime %s, and the result's min_runtime is %s",
                          release, needed);
    text_append(verification->hint, sizeof verification->hint,
                "if you deploy on %s, add runtime=%s; else use a newer ort_library", release,
                release);
    return true;
}

static void advise(const Trial *trial)
{
    char *hint = trial->verification->hint;
    size_t size = sizeof trial->verification->hint;

    if (!trial->verification->worst)
        text_copy(hint, size, "check that ort_library and the options are those that you deploy");
    else if (options_are_exact(trial->check->options))
        text_copy(hint, size, "if an error of this size is acceptable, allow it with tolerance");
    else
        text_append(hint, size, "%s%sor allow more with tolerance",
                    trial->check->chain || option_is(trial->check->options, "repair", "on")
                        ? "use a higher precision, "
                        : "use repair=on, which keeps the sensitive parts in higher precision, ",
                    trial->findings->given_ran ? "" : "give real inputs as .npz files, ");
}

bool verify_result(const Check *check, Verification *verification, Problem *problem)
{
    const Baseline *baseline = check->baseline;
    Check measuring = *check;

    measuring.progress = progress_part(&check->progress, 0, MEASURED);
    Findings *findings = check->chain ? check_run_chain(&measuring, TASK_COMPARE, problem)
                                      : check_run(&measuring, TASK_COMPARE, baseline->original,
                                                  check->result, problem);
    *verification = (Verification){VERDICT_INCONCLUSIVE, .findings = findings};
    if (!findings)
        return false;
    verification->refusals =
        json_incref(json_object_size(baseline->refusals) ? baseline->refusals : findings->refusals);
    verification->threshold =
        threshold_choose(findings->coarsest, onnxfuse_options_get(check->options, "precision"),
                         has_logits(findings), onnxfuse_options_get(check->options, "tolerance"));
    if (check->chain)
        threshold_scale(&verification->threshold, CHAIN_SLACK);

    Trial trial = {check, findings, verification, problem};
    if (!conclude(&trial))
        return false;
    add_remarks(&trial);
    if (verification->verdict == VERDICT_FAILED && !excuse_older_library(&trial))
        advise(&trial);
    return true;
}
