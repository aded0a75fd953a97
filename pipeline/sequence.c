#include "pipeline/sequence.h"

#include "pipeline/calibrate/calibrate.h"
#include "pipeline/options.h"
#include "pipeline/search/blame.h"
#include "pipeline/search/repair.h"
#include "pipeline/search/tune.h"

#include <math.h>
#include <string.h>

#define TOO_NOISY 1.3 /* the ratio of the ends of a speed-up's interval */

/* The progress bar's shares. */
#define OPTIMIZING 1.0
#define VERIFYING 3.0
#define SEARCHING 8.0 /* each for calibration, repair and tuning */

typedef struct {
    Progress calibrating, optimizing, verifying, repairing, tuning;
} Stages;

/* What the searches did. One that has not run has no description. */
typedef struct {
    Calibrated calibration;
    Repaired repair;
    Tuned tuning;
} Searches;

static bool repairs(const ModelRun *run)
{
    return option_is(run->options, "repair", "on") && !options_are_exact(run->options);
}

static Stages share_progress(const ModelRun *run)
{
    const Progress *whole = &run->pipeline->progress;
    double calibrated = SEARCHING * option_is(run->options, "calibrate", "on") * (1 + repairs(run));
    double optimized = calibrated + OPTIMIZING, verified = optimized + VERIFYING;
    double repaired = verified + SEARCHING * repairs(run);
    double all = repaired + SEARCHING * option_is(run->options, "tune", "on");

    return (Stages){progress_part(whole, 0, calibrated / all),
                    progress_part(whole, calibrated / all, optimized / all),
                    progress_part(whole, optimized / all, verified / all),
                    progress_part(whole, verified / all, repaired / all),
                    progress_part(whole, repaired / all, 1)};
}

/* Leaves in `draft` the one to report on. */
static bool examine(ModelRun *run, const Stages *stages, Draft *draft, Searches *searches)
{
    const Verification *verification = &draft->verification;
    Check check = draft_check(run, draft, &stages->verifying);

    if (!verification->findings && !draft_verify(run, draft, &check))
        return false;
    if (verification->verdict == VERDICT_FAILED && repairs(run) &&
        !repair_draft(run, draft, &stages->repairing, &searches->repair))
        return false;
    if (verification->verdict == VERDICT_FAILED)
        return blame_draft(run, draft, &stages->tuning);
    return !option_is(run->options, "tune", "on") ||
           tune_draft(run, draft, &stages->tuning, &searches->tuning);
}

static void warn_if_slower(const Draft *draft, bool was_tuned)
{
    const Timing *slowest = verification_slowdown(&draft->verification);

    if (slowest)
        json_array_append_new(
            draft->outcome.warnings,
            json_sprintf("the result is slower on this machine: it runs at %.2f of the original's "
                         "speed (%.2f to %.2f) on the inputs '%s'%s",
                         slowest->speedup, slowest->speedup_low, slowest->speedup_high,
                         slowest->inputs, was_tuned ? "" : "; try tune=on"));
}

static void summarize(Draft *draft, const Searches *searches, bool has_misfit)
{
    const Timing *latency = verification_latency(&draft->verification);
    const Timing *fastest = verification_greater_gain(&draft->verification);
    const Timing *slowest = verification_slowdown(&draft->verification);
    OnnxfuseOutcome *outcome = &draft->outcome;
    char ending[240] = "";

    if (searches->calibration.warning)
        text_append(ending, sizeof ending, "; warning: not calibrated");
    else if (searches->calibration.description)
        text_append(ending, sizeof ending, "; calibrated on %zu samples",
                    searches->calibration.n_samples);
    if (searches->repair.n_kept)
        text_append(ending, sizeof ending, "; repaired by sparing %zu weights",
                    searches->repair.n_kept);
    if (searches->tuning.description)
        text_append(ending, sizeof ending, "; tuned among %zu", searches->tuning.n_candidates);
    text_append(ending, sizeof ending, "; verification %s",
                verdict_name(draft->verification.verdict));
    if (latency)
        text_append(ending, sizeof ending, ", speed-up %.2f (%.2f to %.2f)", latency->speedup,
                    latency->speedup_low, latency->speedup_high);
    if (latency && latency->speedup_high > TOO_NOISY * latency->speedup_low)
        text_append(ending, sizeof ending, ", but the timing was noisy");
    if (fastest)
        text_append(ending, sizeof ending, ", up to %.2f on other inputs", fastest->speedup);
    if (has_misfit)
        text_append(ending, sizeof ending, "; warning: given inputs did not fit");
    if (slowest)
        text_append(ending, sizeof ending, "; warning: slower than the original, down to %.2f",
                    slowest->speedup);
    text_end_with(outcome->summary, sizeof outcome->summary, ending);
}

/* Adds the checks to the draft's report and summary. */
static bool record(const ModelRun *run, Draft *draft, const Searches *searches, double seconds,
                   ModelResult *model)
{
    const Verification *verification = &draft->verification;
    const Timing *latency = verification_latency(verification);
    json_auto_t *misfit = verification_misfit(verification);
    json_auto_t *additions =
        json_pack("{so s{sI} sO* sO* sO*}", "verification", verification_to_json(verification),
                  "timings_ms", "verify", (json_int_t)llround(seconds * 1000), "calibration",
                  searches->calibration.description, "repair", searches->repair.description,
                  "tuning", searches->tuning.description);

    if (searches->calibration.warning)
        json_array_append(draft->outcome.warnings, searches->calibration.warning);
    if (misfit)
        json_array_append(draft->outcome.warnings, misfit);
    warn_if_slower(draft, searches->tuning.description != NULL);
    summarize(draft, searches, misfit != NULL);
    if (json_object_update_recursive(draft->outcome.report, additions) != 0)
        return FAIL_MEMORY(run->problem);
    *model = (ModelResult){.verified = true,
                           .verdict = verification->verdict,
                           .speedup = latency ? latency->speedup : 0,
                           .is_slower = verification_slowdown(verification) != NULL,
                           .has_misfit = misfit != NULL,
                           .is_repaired = searches->repair.n_kept > 0};
    for (size_t i = 0; i < verification->findings->n_operators && i < COUNT(model->profile); i++)
        model->profile[model->n_operators++] = verification->findings->profile[i];
    return true;
}

static bool admit(const ModelRun *run, const Draft *draft)
{
    const Verification *verification = &draft->verification;
    const char *detail = verification->detail, *hint = verification->hint;

    if (verification->verdict == VERDICT_FAILED)
        return FAIL(run->problem, PROBLEM_VERIFICATION_FAILED, "verification failed: %s%s%s",
                    detail, *hint ? "; " : "", hint);
    if (verification->findings->library_fails)
        return FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                    "%s; name libonnxruntime.so or, to verify nothing, use verify=off", detail);
    if (verification->verdict == VERDICT_PASSED)
        return true;
    if (option_is(run->options, "verify", "require"))
        return FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                    "verify is 'require', but verification was inconclusive: %s", detail);
    return options_are_exact(run->options) ||
           FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                "the result is lossy, and verification was inconclusive: %.700s%s%s; to take it "
                "unverified, use verify=off",
                detail, *hint ? "; " : "", hint);
}

static bool make_first(ModelRun *run, const Progress *progress, Draft *draft)
{
    DraftOrder order = {run->options, .base = onnxfuse_options_plan(run->options)};

    return draft_make(run, order, progress, draft);
}

static bool make_verified(ModelRun *run, Draft *draft, ModelResult *model)
{
    Stages stages = share_progress(run);
    Searches searches = {0};
    double start = progress_clock();
    bool ok =
        !option_is(run->options, "calibrate", "on") ||
        calibrate_draft(run, draft, &stages.calibrating, &searches.calibration, &searches.repair);
    double calibrating = progress_clock() - start;

    ok = ok && (draft_exists(draft) || make_first(run, &stages.optimizing, draft)) &&
         draft_check_output(run, draft);
    start = progress_clock() - calibrating;
    ok = ok && examine(run, &stages, draft, &searches) &&
         record(run, draft, &searches, progress_clock() - start, model) && admit(run, draft);
    json_decref(searches.calibration.description);
    json_decref(searches.calibration.warning);
    json_decref(searches.repair.description);
    json_decref(searches.tuning.description);
    return ok;
}

static bool may_go_unverified(const ModelRun *run)
{
    static const char *const need_runtime[][2] = {
        {"verify", "require"}, {"calibrate", "on"}, {"repair", "on"}, {"tune", "on"}};
    bool is_off = option_is(run->options, "verify", "off");

    for (size_t i = 0; i < COUNT(need_runtime); i++)
        if (option_is(run->options, need_runtime[i][0], need_runtime[i][1]))
            return FAIL(run->problem, PROBLEM_NOT_VERIFIED, "%s is '%s', but %s",
                        need_runtime[i][0], need_runtime[i][1],
                        is_off ? "that runs the model, which verify=off forbids; leave one out"
                               : "no ort_library is set; set it to libonnxruntime.so");
    return is_off || options_are_exact(run->options) || !files_are_same(run->input, run->output) ||
           FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                "a lossy result would replace its original, and no ort_library is set to verify "
                "it; set that, choose another name, or use verify=off");
}

static bool run(ModelRun *run, JobResult *result)
{
    const Pipeline *pipeline = run->pipeline;
    bool verifies = pipeline_verifies(pipeline);
    ModelResult model = {0};
    Draft draft = {0};

    if ((!verifies && !may_go_unverified(run)) || !model_run_open(run))
        return false;
    bool ok = (verifies ? make_verified(run, &draft, &model)
                        : make_first(run, &pipeline->progress, &draft)) &&
              draft_release(run, &draft);
    if (ok || model.verified) {
        model.outcome = draft.outcome;
        draft.outcome = (OnnxfuseOutcome){0};
        ok &= result_add(result, pipeline->path, model, run->problem);
    }
    draft_discard(&draft);
    model_run_close(run);
    return ok;
}

bool sequence_run(const Pipeline *pipeline, const char *input, const char *output,
                  JobResult *result, Problem *problem)
{
    OnnxfuseOptions *options = pipeline_options_for(pipeline, input, problem);
    bool ok =
        options && run(&(ModelRun){pipeline, options, input, output, .problem = problem}, result);

    onnxfuse_options_free(options);
    return ok;
}
