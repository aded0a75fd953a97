#include "pipeline/runner/check.h"

#include "api/internal.h"
#include "pipeline/options.h"
#include "pipeline/runner/copies.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/supervise.h"

#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The files that a child may read. */
typedef struct {
    json_t *paths;
    Path folder; /* of the model whose data files are being added */
    uint64_t bytes;
} Readable;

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

static void add_file(Readable *readable, const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    json_array_append_new(readable->paths, path_to_json(path));
    readable->bytes += (uint64_t)status.st_size;
}

static void add_data_file(void *context, const char *location)
{
    Readable *readable = context;

    add_file(readable, PATH("%s%s", readable->folder.text, location));
}

/* A model that cannot be read here fails in the child, which says why. */
static void add_model(const Check *check, Readable *readable, const char *path)
{
    OnnxfuseJob job = check_job(check, path, NULL);

    add_file(readable, path);
    readable->folder = path_folder(path);
    onnxfuse_job_data_files(&job, add_data_file, readable, &(OnnxfuseError){0});
}

static int is_data_set(const struct dirent *entry)
{
    const char *number = text_after(entry->d_name, "test_data_set_");

    return number && text_to_number(number, &(uint64_t){0});
}

static void add_inputs(Readable *readable, const char *set)
{
    size_t before;
    unsigned index = 0;

    do {
        before = json_array_size(readable->paths);
        add_file(readable, PATH("%s/input_%u.pb", set, index++));
    } while (json_array_size(readable->paths) > before);
}

static json_t *list_given_sets(const Baseline *baseline, Readable *readable)
{
    Path folder =
        baseline->feeds ? path_format("%s/", baseline->feeds) : path_folder(baseline->original);
    json_t *given = json_array();
    struct dirent **sets = NULL;
    int count = scandir(PATH("%s.", folder.text), &sets, is_data_set, versionsort);

    for (int i = 0; i < count; i++) {
        Path set = path_format("%s%s", folder.text, sets[i]->d_name);
        json_array_append_new(given, path_to_json(set.text));
        add_inputs(readable, set.text);
        free(sets[i]);
    }
    free(sets);
    return given;
}

static Findings *send_child(const Check *check, Task task, const char *const models[2],
                            Problem *problem)
{
    const Baseline *baseline = check->baseline;
    Copies copies = copies_make(check, task, models);
    json_auto_t *paths = json_array();
    Readable readable = {.paths = paths};

    for (size_t i = 0; task != TASK_PROBE && i < 2; i++)
        add_model(check, &readable, copies.models[i].text);
    if (copies.branches)
        add_model(check, &readable, copies.probe.text);
    uint64_t model_bytes = readable.bytes;
    if (strcmp(copies.models[0].text, baseline->original) != 0)
        add_model(check, &readable, baseline->original);

    json_auto_t *request = json_pack(
        "{si so so s[oo] so so sO sO* sb sb so sI}", "task", (int)task, "library",
        path_to_json(baseline->settings->ort_library), "original", path_to_json(baseline->original),
        "models", path_to_json(copies.models[0].text), path_to_json(copies.models[1].text),
        "options", onnxfuse_options_spell(check->options, NULL), "given",
        list_given_sets(baseline, &readable), "readable", paths, "only", baseline->sets, "timed",
        check->timed && !baseline->stands_in, "seeded", copies.seeded, "probe",
        path_to_json(copies.probe.text), "branches", (json_int_t)copies.branches);
    if (!request) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    ChildRequest child = {baseline->settings, request, model_bytes, check->deadline,
                          check->progress};
    return findings_read(supervise(&child, problem), problem);
}

static bool find_provider(const Check *check, Problem *problem)
{
    Baseline *baseline = check->baseline;
    Check probe = *check;

    if (baseline->probed || !option_is(check->options, "target", "cuda"))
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
                       ? findings_of_obstacle(PATH("the %s cannot be spelled out for the CPU: %s",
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

    if (!find_provider(check, problem))
        return NULL;
    return (check->baseline->stands_in ? run_spelled_out(check, task, models, problem)
                                       : send_child(check, task, models, problem));
}
