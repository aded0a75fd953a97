#include "server/model/pipeline.h"

#include "server/verify/gate.h"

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

bool pipeline_optimize(const Pipeline *pipeline, const char *input, const char *output,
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

bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem)
{
    const char *verify = onnxfuse_options_get(pipeline->options, "verify");

    *result = (OnnxfuseResult){0};
    if (*pipeline->settings->ort_library && strcmp(verify, "off") != 0)
        return gate_run(pipeline, input, output, result, problem);
    if (strcmp(verify, "require") == 0)
        return FAIL(problem, PROBLEM_NOT_VERIFIED,
                    "verify is 'require', but no ort_library is set; set it to libonnxruntime.so");
    return pipeline_optimize(pipeline, input, output, result, problem);
}
