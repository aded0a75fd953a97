#include "pipeline/draft.h"

#include "api/internal.h"
#include "pipeline/options.h"
#include "pipeline/release.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Progress *progress;
    Problem reason;
} Relay;

static bool relay_progress(void *context, const char *stage, double fraction)
{
    Relay *relay = context;

    return progress_report(relay->progress, stage, fraction, &relay->reason);
}

static bool model_run_optimize(const ModelRun *run, const json_t *options, const char *output,
                               const Progress *progress, OnnxfuseResult *result)
{
    OnnxfuseOptions *parsed = options_parse(options, run->problem);
    if (!parsed)
        return false;

    Relay relay = {.progress = progress};
    OnnxfuseError error;
    OnnxfuseJob job = {
        .input = run->input,
        .output = output,
        .options = parsed,
        .max_memory = run->pipeline->settings->max_job_memory,
        .max_nodes = run->pipeline->settings->max_nodes,
        .on_progress = relay_progress,
        .context = &relay,
        .data_files = run->pipeline->data_names.at,
        .n_data_files = run->pipeline->data_names.count,
    };
    OnnxfuseStatus status = onnxfuse_optimize_for_checking(&job, run->pipeline->shared, result, &error);

    onnxfuse_options_free(parsed);
    if (status == ONNXFUSE_OK)
        return true;
    if (!relay.reason.code)
        return FAIL_CORE(run->problem, &error);
    *run->problem = relay.reason;
    return false;
}

static Release release_of(const ModelRun *run, const Draft *draft)
{
    return (Release){.settings = run->pipeline->settings,
                     .draft = draft->path.text,
                     .has_data = draft->made.external_data && !run->pipeline->shared,
                     .output = run->output,
                     .original = run->input,
                     .problem = run->problem};
}

bool draft_check_output(const ModelRun *run, const Draft *draft)
{
    Release release = release_of(run, draft);

    return release_check(&release);
}

bool model_run_open(ModelRun *run)
{
    run->baseline = (Baseline){run->pipeline->settings, run->input, run->pipeline->feeds,
                               .scratch = run->scratch.text};
    return draft_check_output(run, &(Draft){0}) &&
           (files_make_scratch(path_folder(run->output).text, &run->scratch) ||
            FAIL_ERRNO(run->problem, "cannot write '%s'", run->output));
}

void model_run_close(ModelRun *run)
{
    baseline_free(&run->baseline);
    files_remove_tree(run->scratch.text);
}

bool draft_write(ModelRun *run, json_t *options, const Progress *progress, Draft *draft)
{
    /* It has the result's name, by which it refers to its external data. */
    *draft = (Draft){.options = options,
                     .path = path_format("%s/draft-%u/%s", run->scratch.text, run->drafts++,
                                         path_name(run->output))};
    if (!options)
        return FAIL_MEMORY(run->problem);
    if (!files_make_parents(draft->path.text))
        return FAIL_ERRNO(run->problem, "cannot write '%s'", run->output);
    return model_run_optimize(run, options, draft->path.text, progress, &draft->made);
}

bool draft_make(ModelRun *run, json_t *options, const Progress *progress, Draft *draft)
{
    if (!draft_write(run, options, progress, draft))
        return false;
    draft->report = json_loads(draft->made.report, 0, NULL);
    free(draft->made.report);
    draft->made.report = NULL;
    return draft->report || FAIL_MEMORY(run->problem);
}

Check draft_check(ModelRun *run, const Draft *draft, const Progress *progress)
{
    const JobSettings *settings = run->pipeline->settings;

    return (Check){.baseline = &run->baseline,
                   .result = draft->path.text,
                   .options = draft->options,
                   .timed = true,
                   .deadline = progress_clock() + settings->max_verify_time,
                   .progress = *progress};
}

/* A failure in a release that the result was not made for says nothing about the result. */
static void excuse_older_library(json_t *verification, const char *needed)
{
    const char *release = text_member(verification, "runtime");

    if (status_of(verification) != VERDICT_FAILED || !*release || strverscmp(release, needed) >= 0)
        return;
    status_set(verification, VERDICT_INCONCLUSIVE,
               "ort_library is ONNX Runtime %s, and the result's min_runtime is %s", release,
               needed);
    json_object_set_new(
        verification, "hint",
        json_sprintf("if you deploy on %s, add runtime=%s; else use a newer ort_library", release,
                     release));
}

bool draft_verify(const ModelRun *run, Draft *draft, const Check *check)
{
    json_t *verification = verify_result(check, run->problem);

    excuse_older_library(verification, text_member(draft->report, "min_runtime"));
    return verification && (json_object_set_new(draft->report, "verification", verification) == 0 ||
                            FAIL_MEMORY(run->problem));
}

json_t *draft_verification(const Draft *draft)
{
    return json_object_get(draft->report, "verification");
}

Verdict draft_verdict(const Draft *draft)
{
    return status_of(draft_verification(draft));
}

bool draft_release(const ModelRun *run, const Draft *draft)
{
    Release release = release_of(run, draft);

    return release_model(&release);
}

void draft_discard(Draft *draft)
{
    if (*draft->path.text)
        files_remove_tree(path_folder(draft->path.text).text);
    json_decref(draft->options);
    json_decref(draft->report);
    *draft = (Draft){0};
}

void draft_replace(Draft *draft, Draft *better)
{
    draft_discard(draft);
    *draft = *better;
    *better = (Draft){0};
}
