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

Copies copies_make(const Check *check, Task task, const char *const models[2])
{
    Copies copies = {{path_format("%s", models[0]), path_format("%s", models[1])},
                     .probe = path_format("%s/probe.onnx", check->baseline->scratch)};

    if (task != TASK_PROBE && task != TASK_RACE)
        steady(check, models, &copies);
    if (task == TASK_COMPARE) {
        OnnxfuseJob job = check_job(check, copies.models[1].text, copies.probe.text);
        unlink(copies.probe.text); /* an earlier result's */
        onnxfuse_write_probe(&job, &copies.branches, &(OnnxfuseError){0});
    }
    return copies;
}
