#include "server/pipeline/draft.h"

#include "internal.h"
#include "server/model/options.h"
#include "server/pipeline/release.h"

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

static bool workshop_optimize(const Workshop *workshop, const json_t *options, const char *output,
                              const Progress *progress, OnnxfuseResult *result)
{
    OnnxfuseOptions *parsed = options_parse(options, workshop->problem);
    if (!parsed)
        return false;

    Relay relay = {.progress = progress};
    OnnxfuseError error;
    OnnxfuseJob job = {
        .input = workshop->input,
        .output = output,
        .options = parsed,
        .max_memory = workshop->pipeline->settings->max_job_memory,
        .max_nodes = workshop->pipeline->settings->max_nodes,
        .on_progress = relay_progress,
        .context = &relay,
        .data_files = workshop->pipeline->data_names.at,
        .n_data_files = workshop->pipeline->data_names.count,
    };
    OnnxfuseStatus status = onnxfuse_optimize_for_checking(&job, result, &error);

    onnxfuse_options_free(parsed);
    if (status == ONNXFUSE_OK)
        return true;
    if (!relay.reason.code)
        return FAIL_CORE(workshop->problem, &error);
    *workshop->problem = relay.reason;
    return false;
}

static Release release_of(const Workshop *workshop, const Draft *draft)
{
    return (Release){.settings = workshop->pipeline->settings,
                     .draft = draft->path.text,
                     .has_data = draft->made.external_data,
                     .output = workshop->output,
                     .original = workshop->input,
                     .problem = workshop->problem};
}

bool draft_check_output(const Workshop *workshop, const Draft *draft)
{
    Release release = release_of(workshop, draft);

    return release_check(&release);
}

bool workshop_open(Workshop *workshop)
{
    workshop->baseline = (Baseline){workshop->pipeline->settings, workshop->input,
                                    workshop->pipeline->feeds, .scratch = workshop->scratch.text};
    return draft_check_output(workshop, &(Draft){0}) &&
           (files_make_scratch(path_folder(workshop->output).text, &workshop->scratch) ||
            FAIL_ERRNO(workshop->problem, "cannot write '%s'", workshop->output));
}

void workshop_close(Workshop *workshop)
{
    baseline_free(&workshop->baseline);
    files_remove_tree(workshop->scratch.text);
}

bool draft_write(Workshop *workshop, json_t *options, const Progress *progress, Draft *draft)
{
    /* It has the result's name, by which it refers to its external data. */
    *draft = (Draft){.options = options,
                     .path = path_format("%s/draft-%u/%s", workshop->scratch.text,
                                         workshop->drafts++, path_name(workshop->output))};
    if (!options)
        return FAIL_MEMORY(workshop->problem);
    if (!files_make_parents(draft->path.text))
        return FAIL_ERRNO(workshop->problem, "cannot write '%s'", workshop->output);
    return workshop_optimize(workshop, options, draft->path.text, progress, &draft->made);
}

bool draft_make(Workshop *workshop, json_t *options, const Progress *progress, Draft *draft)
{
    if (!draft_write(workshop, options, progress, draft))
        return false;
    draft->report = json_loads(draft->made.report, 0, NULL);
    free(draft->made.report);
    draft->made.report = NULL;
    return draft->report || FAIL_MEMORY(workshop->problem);
}

Check draft_check(Workshop *workshop, const Draft *draft, const Progress *progress)
{
    const Settings *settings = workshop->pipeline->settings;

    return (Check){.baseline = &workshop->baseline,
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

bool draft_verify(const Workshop *workshop, Draft *draft, const Check *check)
{
    json_t *verification = verify_result(check, workshop->problem);

    excuse_older_library(verification, text_member(draft->report, "min_runtime"));
    return verification && (json_object_set_new(draft->report, "verification", verification) == 0 ||
                            FAIL_MEMORY(workshop->problem));
}

json_t *draft_verification(const Draft *draft)
{
    return json_object_get(draft->report, "verification");
}

Verdict draft_verdict(const Draft *draft)
{
    return status_of(draft_verification(draft));
}

bool draft_release(const Workshop *workshop, const Draft *draft)
{
    Release release = release_of(workshop, draft);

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
