#include "server/model/pipeline.h"

typedef struct {
    const Progress *progress;
    Problem reason;
} Relay;

static bool relay_progress(void *context, const char *stage, double fraction)
{
    Relay *relay = context;

    return progress_report(relay->progress, stage, fraction, &relay->reason);
}

bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem)
{
    Relay relay = {.progress = &pipeline->progress};
    OnnxfuseError error;
    OnnxfuseJob job = {
        .input = input,
        .output = output,
        .options = pipeline->options,
        .max_memory = pipeline->settings->max_job_memory,
        .max_nodes = pipeline->settings->max_nodes,
        .on_progress = relay_progress,
        .context = &relay,
    };

    if (onnxfuse_optimize(&job, result, &error) == ONNXFUSE_OK)
        return true;
    if (!relay.reason.code)
        return FAIL_CORE(problem, &error);
    *problem = relay.reason;
    return false;
}
