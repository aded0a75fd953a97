#include "server/pipeline/sequence.h"

#include "server/model/options.h"
#include "server/pipeline/blame.h"
#include "server/pipeline/repair.h"
#include "server/pipeline/tune.h"

#include <math.h>
#include <string.h>

/* The progress bar's shares. */
#define OPTIMIZING 1.0
#define VERIFYING 3.0
#define SEARCHING 8.0 /* each for repair and for tuning */

static bool option_is(const Workshop *workshop, const char *name, const char *value)
{
    return options_have(workshop->pipeline->options, name, value);
}

typedef struct {
    Progress optimizing, verifying, repairing, tuning;
} Plan;

static bool repairs(const Workshop *workshop)
{
    return option_is(workshop, "repair", "on") && !option_is(workshop, "precision", "keep");
}

static Plan plan_progress(const Workshop *workshop)
{
    const Progress *whole = &workshop->pipeline->progress;
    double verified = OPTIMIZING + VERIFYING, repaired = verified + SEARCHING * repairs(workshop);
    double all = repaired + SEARCHING * option_is(workshop, "tune", "on");

    return (Plan){progress_part(whole, 0, OPTIMIZING / all),
                  progress_part(whole, OPTIMIZING / all, verified / all),
                  progress_part(whole, verified / all, repaired / all),
                  progress_part(whole, repaired / all, 1)};
}

static bool follow_up(Workshop *workshop, const Plan *plan, Draft *draft)
{
    if (draft_verdict(draft) == VERDICT_FAILED && repairs(workshop) &&
        !repair_draft(workshop, draft, &plan->repairing))
        return false;
    if (draft_verdict(draft) == VERDICT_FAILED)
        return blame_draft(workshop, draft, &plan->tuning);
    return !option_is(workshop, "tune", "on") || tune_draft(workshop, draft, &plan->tuning);
}

/* Leaves in `draft` the one to report on. */
static bool examine(Workshop *workshop, const Plan *plan, Draft *draft)
{
    Check check = draft_check(workshop, draft, &plan->verifying);

    if (!draft_verify(workshop, draft, &check))
        return false;

    /* Later checks run only the sets that fitted, so only the first knows why the others did not.
     */
    json_auto_t *refused =
        json_incref(json_object_get(draft_verification(draft), "refused_inputs"));
    if (!follow_up(workshop, plan, draft))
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

static bool record(const Workshop *workshop, const Draft *draft, double seconds,
                   OnnxfuseResult *result)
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
    return result->report || FAIL_MEMORY(workshop->problem);
}

static bool admit(const Workshop *workshop, const Draft *draft)
{
    const json_t *verification = draft_verification(draft);
    const char *detail = text_member(verification, "detail");
    const char *hint = text_member(verification, "hint");

    if (draft_verdict(draft) == VERDICT_FAILED)
        return FAIL(workshop->problem, PROBLEM_VERIFICATION_FAILED, "verification failed: %s%s%s",
                    detail, *hint ? "; " : "", hint);
    if (json_is_false(json_object_get(verification, "library_loads")))
        return FAIL(workshop->problem, PROBLEM_NOT_VERIFIED,
                    "%s; name libonnxruntime.so or, to verify nothing, use verify=off", detail);
    if (draft_verdict(draft) == VERDICT_PASSED)
        return true;
    if (option_is(workshop, "verify", "require"))
        return FAIL(workshop->problem, PROBLEM_NOT_VERIFIED,
                    "verify is 'require', but verification was inconclusive: %s", detail);
    return option_is(workshop, "precision", "keep") ||
           FAIL(workshop->problem, PROBLEM_NOT_VERIFIED,
                "the result is lossy, and verification was inconclusive: %.700s%s%s; to take it "
                "unverified, use verify=off",
                detail, *hint ? "; " : "", hint);
}

static bool make_verified(Workshop *workshop, Draft *draft, OnnxfuseResult *result)
{
    Plan plan = plan_progress(workshop);

    if (!draft_make(workshop, json_deep_copy(workshop->pipeline->options), &plan.optimizing,
                    draft) ||
        !draft_check_output(workshop, draft))
        return false;

    double start = progress_clock();
    return examine(workshop, &plan, draft) &&
           record(workshop, draft, progress_clock() - start, result) && admit(workshop, draft);
}

static bool make_unverified(Workshop *workshop, Draft *draft, OnnxfuseResult *result)
{
    const Pipeline *pipeline = workshop->pipeline;
    bool ok = draft_write(workshop, json_deep_copy(pipeline->options), &pipeline->progress, draft);

    *result = draft->made;
    return ok;
}

static bool may_go_unverified(const Workshop *workshop)
{
    static const char *const need_runtime[][2] = {
        {"verify", "require"}, {"repair", "on"}, {"tune", "on"}};
    bool is_off = option_is(workshop, "verify", "off");

    for (size_t i = 0; i < COUNT(need_runtime); i++)
        if (option_is(workshop, need_runtime[i][0], need_runtime[i][1]))
            return FAIL(workshop->problem, PROBLEM_NOT_VERIFIED, "%s is '%s', but %s",
                        need_runtime[i][0], need_runtime[i][1],
                        is_off ? "that runs the model, which verify=off forbids; leave one out"
                               : "no ort_library is set; set it to libonnxruntime.so");
    return is_off || option_is(workshop, "precision", "keep") ||
           !files_are_same(workshop->input, workshop->output) ||
           FAIL(workshop->problem, PROBLEM_NOT_VERIFIED,
                "a lossy result would replace its original, and no ort_library is set to verify "
                "it; set that, choose another name, or use verify=off");
}

static bool run(Workshop *workshop, OnnxfuseResult *result)
{
    bool verifies = pipeline_verifies(workshop->pipeline);
    Draft draft;

    if ((!verifies && !may_go_unverified(workshop)) || !workshop_open(workshop))
        return false;
    bool ok = (verifies ? make_verified(workshop, &draft, result)
                        : make_unverified(workshop, &draft, result)) &&
              draft_release(workshop, &draft);
    draft_discard(&draft);
    workshop_close(workshop);
    return ok;
}

bool sequence_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem)
{
    OnnxfuseOptions *options = options_parse(pipeline->options, problem);

    *result = (OnnxfuseResult){0};
    if (!options)
        return false;
    bool ok = run(&(Workshop){pipeline, options, input, output, .problem = problem}, result);
    onnxfuse_options_free(options);
    if (!ok && !pipeline_refused(problem)) {
        free(result->report);
        result->report = NULL;
    }
    return ok;
}
