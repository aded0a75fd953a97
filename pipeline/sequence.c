#include "pipeline/sequence.h"

#include "pipeline/options.h"
#include "pipeline/search/blame.h"
#include "pipeline/search/repair.h"
#include "pipeline/search/tune.h"

#include <math.h>
#include <string.h>

/* The progress bar's shares. */
#define OPTIMIZING 1.0
#define VERIFYING 3.0
#define SEARCHING 8.0 /* each for repair and for tuning */

static bool option_is(const ModelRun *run, const char *name, const char *value)
{
    return options_have(run->pipeline->options, name, value);
}

typedef struct {
    Progress optimizing, verifying, repairing, tuning;
} Plan;

static bool repairs(const ModelRun *run)
{
    return option_is(run, "repair", "on") && !option_is(run, "precision", "keep");
}

static Plan plan_progress(const ModelRun *run)
{
    const Progress *whole = &run->pipeline->progress;
    double verified = OPTIMIZING + VERIFYING, repaired = verified + SEARCHING * repairs(run);
    double all = repaired + SEARCHING * option_is(run, "tune", "on");

    return (Plan){progress_part(whole, 0, OPTIMIZING / all),
                  progress_part(whole, OPTIMIZING / all, verified / all),
                  progress_part(whole, verified / all, repaired / all),
                  progress_part(whole, repaired / all, 1)};
}

static bool follow_up(ModelRun *run, const Plan *plan, Draft *draft)
{
    if (draft_verdict(draft) == VERDICT_FAILED && repairs(run) &&
        !repair_draft(run, draft, &plan->repairing))
        return false;
    if (draft_verdict(draft) == VERDICT_FAILED)
        return blame_draft(run, draft, &plan->tuning);
    return !option_is(run, "tune", "on") || tune_draft(run, draft, &plan->tuning);
}

/* Leaves in `draft` the one to report on. */
static bool examine(ModelRun *run, const Plan *plan, Draft *draft)
{
    Check check = draft_check(run, draft, &plan->verifying);

    if (!draft_verify(run, draft, &check))
        return false;

    /* Later checks run only the sets that fitted, so only the first knows why the others did not.
     */
    json_auto_t *refused =
        json_incref(json_object_get(draft_verification(draft), "refused_inputs"));
    if (!follow_up(run, plan, draft))
        return false;
    json_object_set(draft_verification(draft), "refused_inputs", refused);
    return true;
}

static double figure(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void warn_if_slower(const Draft *draft)
{
    const json_t *slowest = verification_slowdown(draft_verification(draft));

    if (slowest)
        json_array_append_new(
            json_object_get(draft->report, "warnings"),
            json_sprintf("the result is slower on this machine: it runs at %.2f of the original's "
                         "speed (%.2f to %.2f) on the inputs '%s'%s",
                         figure(slowest, "speedup"), figure(slowest, "speedup_low"),
                         figure(slowest, "speedup_high"), text_member(slowest, "inputs"),
                         json_object_get(draft->report, "tuning") ? "" : "; try tune=on"));
}

static void summarize(const Draft *draft, bool has_misfit, OnnxfuseResult *result)
{
    const json_t *verification = draft_verification(draft);
    const json_t *latency = json_object_get(verification, "latency");
    const json_t *slowest = verification_slowdown(verification);
    const json_t *kept = json_object_get(json_object_get(draft->report, "repair"), "kept");
    const json_t *tuning = json_object_get(draft->report, "tuning");
    char ending[208] = "";

    if (json_array_size(kept))
        text_append(ending, sizeof ending, "; repaired by keeping %zu", json_array_size(kept));
    if (tuning)
        text_append(ending, sizeof ending, "; tuned among %zu",
                    json_array_size(json_object_get(tuning, "candidates")));
    text_append(ending, sizeof ending, "; verification %s", text_member(verification, "status"));
    if (latency)
        text_append(ending, sizeof ending, ", speed-up %.2f (%.2f to %.2f)",
                    figure(latency, "speedup"), figure(latency, "speedup_low"),
                    figure(latency, "speedup_high"));
    if (has_misfit)
        text_append(ending, sizeof ending, "; warning: given inputs did not fit");
    if (slowest)
        text_append(ending, sizeof ending, "; warning: slower than the original, down to %.2f",
                    figure(slowest, "speedup"));
    result->summary[sizeof result->summary - 1 - strlen(ending)] = '\0';
    text_append(result->summary, sizeof result->summary, "%s", ending);
}

static bool record(const ModelRun *run, const Draft *draft, double seconds, OnnxfuseResult *result)
{
    json_auto_t *misfit = verification_misfit(draft_verification(draft));

    *result = draft->made;
    if (misfit)
        json_array_append(json_object_get(draft->report, "warnings"), misfit);
    warn_if_slower(draft);
    summarize(draft, misfit != NULL, result);
    json_object_set_new(json_object_get(draft->report, "timings_ms"), "verify",
                        json_integer(llround(seconds * 1000)));
    result->report = text_from_json(draft->report, JSON_INDENT(2));
    return result->report || FAIL_MEMORY(run->problem);
}

static bool admit(const ModelRun *run, const Draft *draft)
{
    const json_t *verification = draft_verification(draft);
    const char *detail = text_member(verification, "detail");
    const char *hint = text_member(verification, "hint");

    if (draft_verdict(draft) == VERDICT_FAILED)
        return FAIL(run->problem, PROBLEM_VERIFICATION_FAILED, "verification failed: %s%s%s",
                    detail, *hint ? "; " : "", hint);
    if (json_is_false(json_object_get(verification, "library_loads")))
        return FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                    "%s; name libonnxruntime.so or, to verify nothing, use verify=off", detail);
    if (draft_verdict(draft) == VERDICT_PASSED)
        return true;
    if (option_is(run, "verify", "require"))
        return FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                    "verify is 'require', but verification was inconclusive: %s", detail);
    return option_is(run, "precision", "keep") ||
           FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                "the result is lossy, and verification was inconclusive: %.700s%s%s; to take it "
                "unverified, use verify=off",
                detail, *hint ? "; " : "", hint);
}

static bool make_verified(ModelRun *run, Draft *draft, OnnxfuseResult *result)
{
    Plan plan = plan_progress(run);

    if (!draft_make(run, json_deep_copy(run->pipeline->options), &plan.optimizing, draft) ||
        !draft_check_output(run, draft))
        return false;

    double start = progress_clock();
    return examine(run, &plan, draft) && record(run, draft, progress_clock() - start, result) &&
           admit(run, draft);
}

static bool make_unverified(ModelRun *run, Draft *draft, OnnxfuseResult *result)
{
    const Pipeline *pipeline = run->pipeline;
    bool ok = draft_write(run, json_deep_copy(pipeline->options), &pipeline->progress, draft);

    *result = draft->made;
    return ok;
}

static bool may_go_unverified(const ModelRun *run)
{
    static const char *const need_runtime[][2] = {
        {"verify", "require"}, {"repair", "on"}, {"tune", "on"}};
    bool is_off = option_is(run, "verify", "off");

    for (size_t i = 0; i < COUNT(need_runtime); i++)
        if (option_is(run, need_runtime[i][0], need_runtime[i][1]))
            return FAIL(run->problem, PROBLEM_NOT_VERIFIED, "%s is '%s', but %s",
                        need_runtime[i][0], need_runtime[i][1],
                        is_off ? "that runs the model, which verify=off forbids; leave one out"
                               : "no ort_library is set; set it to libonnxruntime.so");
    return is_off || option_is(run, "precision", "keep") ||
           !files_are_same(run->input, run->output) ||
           FAIL(run->problem, PROBLEM_NOT_VERIFIED,
                "a lossy result would replace its original, and no ort_library is set to verify "
                "it; set that, choose another name, or use verify=off");
}

static bool run(ModelRun *run, OnnxfuseResult *result)
{
    bool verifies = pipeline_verifies(run->pipeline);
    Draft draft;

    if ((!verifies && !may_go_unverified(run)) || !model_run_open(run))
        return false;
    bool ok =
        (verifies ? make_verified(run, &draft, result) : make_unverified(run, &draft, result)) &&
        draft_release(run, &draft);
    draft_discard(&draft);
    model_run_close(run);
    return ok;
}

bool sequence_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem)
{
    OnnxfuseOptions *options = options_parse(pipeline->options, problem);

    *result = (OnnxfuseResult){0};
    if (!options)
        return false;
    bool ok = run(&(ModelRun){pipeline, options, input, output, .problem = problem}, result);
    onnxfuse_options_free(options);
    if (!ok && !pipeline_refused(problem)) {
        free(result->report);
        result->report = NULL;
    }
    return ok;
}
