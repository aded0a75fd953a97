#include "pipeline/runner/copies.h"

#include "probing.h"

#include <unistd.h>

static void steady(const Check *check, const char *const models[2], Copies *copies)
{
    Path paths[2];
    OnnxfuseSteadying done[2];

    for (size_t i = 0; i < 2; i++) {
        paths[i] = path_format("%s/steady-%zu.onnx", check->baseline->scratch, i);
        OnnxfuseJob job = check_job(check, models[i], paths[i].text);
        if (onnxfuse_steady(&job, models, i, &done[i], &(OnnxfuseError){0}) || !done[0].is_written)
            return;
    }
    copies->seeded = done[0].draws;
    for (size_t i = 0; i < 2; i++)
        copies->models[i] = done[i].is_written ? paths[i] : copies->models[i];
}

static void write_probe(const Check *check, size_t model, Copies *copies)
{
    OnnxfuseJob job = check_job(check, copies->models[model].text, copies->probes[model].text);

    job.options = check->options;
    unlink(job.output); /* an earlier result's */
    onnxfuse_write_probe(&job, &copies->branches[model], &(OnnxfuseError){0});
}

/* The original's own probe is worth its runs where the result may have dropped a branch, other than
 * with an output. */
static void write_probes(const Check *check, Copies *copies)
{
    write_probe(check, 1, copies);
    if (onnxfuse_options_get(check->options, "outputs"))
        return;
    write_probe(check, 0, copies);
    if (copies->branches[0] == copies->branches[1])
        copies->branches[0] = 0;
}

Copies copies_make(const Check *check, Task task, const char *const models[2])
{
    Copies copies = {0};

    for (size_t i = 0; i < 2; i++) {
        copies.models[i] = path_format("%s", models[i]);
        copies.probes[i] = path_format("%s/probe-%zu.onnx", check->baseline->scratch, i);
    }
    if (task != TASK_PROBE && task != TASK_RACE)
        steady(check, models, &copies);
    if (task == TASK_COMPARE)
        write_probes(check, &copies);
    return copies;
}
