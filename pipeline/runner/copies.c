#include "pipeline/runner/copies.h"

#include "probing.h"

#include <unistd.h>

static void seed(const Check *check, const char *const models[2], Copies *copies)
{
    Path seeded[2];
    size_t draws[2] = {0};

    for (size_t i = 0; i < 2; i++) {
        seeded[i] = path_format("%s/seeded-%zu.onnx", check->baseline->scratch, i);
        OnnxfuseJob job = check_job(check, models[i], seeded[i].text);
        if (onnxfuse_seed(&job, models[0], &draws[i], &(OnnxfuseError){0}) || !draws[0])
            return;
    }
    copies->seeded = true;
    for (size_t i = 0; i < 2; i++)
        copies->models[i] = draws[i] ? seeded[i] : copies->models[i];
}

Copies copies_make(const Check *check, Task task, const char *const models[2])
{
    Copies copies = {{path_format("%s", models[0]), path_format("%s", models[1])},
                     .probe = path_format("%s/probe.onnx", check->baseline->scratch)};

    if (task != TASK_PROBE && task != TASK_RACE)
        seed(check, models, &copies);
    if (task == TASK_COMPARE) {
        OnnxfuseJob job = check_job(check, copies.models[1].text, copies.probe.text);
        unlink(copies.probe.text); /* an earlier result's */
        onnxfuse_write_probe(&job, &copies.branches, &(OnnxfuseError){0});
    }
    return copies;
}
