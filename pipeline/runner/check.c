#include "pipeline/runner/check.h"

#include "api/internal.h"
#include "pipeline/options.h"
#include "pipeline/runner/copies.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/readable.h"
#include "pipeline/runner/supervise.h"

#include <math.h>
#include <string.h>

void baseline_free(Baseline *baseline)
{
    json_decref(baseline->sets);
    json_decref(baseline->refusals);
    findings_free(baseline->noise);
}

static bool goes_on(void *progress, const char *stage, double fraction)
{
    (void)stage;
    (void)fraction;
    return progress_report(progress, "verify", 0, &(Problem){0});
}

OnnxfuseJob check_job(const Check *check, const char *input, const char *output)
{
    return (OnnxfuseJob){.input = input,
                         .output = output,
                         .max_memory = check->baseline->settings->max_job_memory,
                         .max_nodes = check->baseline->settings->max_nodes,
                         .max_seconds = fmax(check->deadline - progress_clock(), 1e-3),
                         .on_progress = goes_on,
                         .context = (void *)&check->progress};
}

Findings *check_send(const Check *check, json_t *request, uint64_t model_bytes, Problem *problem)
{
    if (!request) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    ChildRequest child = {check->baseline->settings, request, model_bytes, check->deadline,
                          check->progress};
    return findings_read(supervise(&child, problem), problem);
}

static Findings *send_child(const Check *check, Task task, const char *const models[2],
                            Problem *problem)
{
    const Baseline *baseline = check->baseline;
    Copies copies = copies_make(check, task, models);
    json_auto_t *paths = json_array();
    Readable readable = {paths, .job = check_job(check, NULL, NULL)};

    for (size_t i = 0; task != TASK_PROBE && i < 2; i++)
        readable_add_model(&readable, copies.models[i].text);
    if (copies.branches)
        readable_add_model(&readable, copies.probe.text);
    uint64_t model_bytes = readable.bytes;
    if (strcmp(copies.models[0].text, baseline->original) != 0)
        readable_add_model(&readable, baseline->original);

    json_auto_t *request = json_pack(
        "{si so so s[oo] so so sO sO* sb sb sb so sI}", "task", (int)task, "library",
        path_to_json(baseline->settings->ort_library), "original", path_to_json(baseline->original),
        "models", path_to_json(copies.models[0].text), path_to_json(copies.models[1].text),
        "options", onnxfuse_options_spell(check->options, NULL), "given",
        readable_add_sets(&readable, baseline->original, baseline->samples), "readable", paths,
        "only", baseline->sets, "timed", check->timed && !baseline->stands_in, "brief",
        check->times_briefly, "seeded", copies.seeded, "probe", path_to_json(copies.probe.text),
        "branches", (json_int_t)copies.branches);
    return check_send(check, request, model_bytes, problem);
}

bool check_find_provider(const Check *check, Problem *problem)
{
    Baseline *baseline = check->baseline;
    Check probe = *check;

    if (baseline->probed || !(option_is(check->options, "target", "cuda") ||
                              option_is(check->options, "target", "webgpu")))
        return true;
    probe.progress = progress_part(&check->progress, 0, 0);
    Findings *findings = send_child(
        &probe, TASK_PROBE, (const char *[]){baseline->original, baseline->original}, problem);
    if (!findings)
        return false;
    baseline->probed = true;
    baseline->stands_in = strcmp(findings->provider, "CPUExecutionProvider") == 0;
    findings_free(findings);
    return true;
}

static Findings *run_spelled_out(const Check *check, Task task, const char *models[2],
                                 Problem *problem)
{
    Path copies[2];
    uint64_t count = 0;
    OnnxfuseError error;

    for (size_t i = 0; i < 2; i++) {
        copies[i] = path_format("%s/spelled-out-%zu.onnx", check->baseline->scratch, i);
        OnnxfuseJob job = check_job(check, models[i], copies[i].text);
        if (onnxfuse_spell_out(&job, &count, &error))
            return progress_report(&check->progress, "verify", 0, problem)
                       ? findings_of_obstacle(PATH("the %s cannot be decomposed for the CPU: %s",
                                                   i ? "result" : "original", error.detail),
                                              problem)
                       : NULL;
        models[i] = count ? copies[i].text : models[i];
    }
    Findings *findings = send_child(check, task, models, problem);
    if (findings) {
        findings->stood_in = true;
        findings->spelled_out = (int64_t)count;
    }
    return findings;
}

Findings *check_run(const Check *check, Task task, const char *first, const char *second,
                    Problem *problem)
{
    const char *models[] = {first, second};

    if (!check_find_provider(check, problem))
        return NULL;
    return (check->baseline->stands_in ? run_spelled_out(check, task, models, problem)
                                       : send_child(check, task, models, problem));
}
