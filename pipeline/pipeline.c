#include "pipeline/pipeline.h"

#include "pipeline/folder.h"
#include "pipeline/options.h"
#include "pipeline/samples/find.h"
#include "pipeline/sequence.h"

#include <string.h>
#include <sys/stat.h>

static bool relay_progress(void *context, const char *stage, double fraction)
{
    ProgressRelay *relay = context;

    return progress_report(relay->progress, stage, fraction, &relay->reason);
}

OnnxfuseJob pipeline_job(const Pipeline *pipeline, const char *input, ProgressRelay *relay)
{
    return (OnnxfuseJob){.input = input,
                         .max_memory = pipeline->settings->max_job_memory,
                         .max_nodes = pipeline->settings->max_nodes,
                         .on_progress = relay_progress,
                         .context = relay};
}

bool pipeline_job_failed(const ProgressRelay *relay, const OnnxfuseError *error, Problem *problem)
{
    if (!relay->reason.code)
        return FAIL_CORE(problem, error);
    *problem = relay->reason;
    return false;
}

OnnxfuseOptions *pipeline_options_for(const Pipeline *pipeline, const char *input, Problem *problem)
{
    OnnxfuseOptions *given = options_parse(pipeline->options, problem);
    if (!given || !pipeline->plans)
        return given;

    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, input, &relay);
    OnnxfuseError error;

    job.options = given;
    OnnxfuseOptions *planned = plan_file_follow(pipeline->plans, &job, &error);
    if (!planned)
        pipeline_job_failed(&relay, &error, problem);
    onnxfuse_options_free(given);
    return planned;
}

bool pipeline_verifies(const Pipeline *pipeline)
{
    return *pipeline->settings->ort_library && !options_have(pipeline->options, "verify", "off");
}

static void tell_unverified(const Pipeline *pipeline, JobResult *result)
{
    Path ending =
        path_format("; verification skipped: %s%s",
                    options_have(pipeline->options, "verify", "off") ? "verify is off"
                                                                     : "no ort_library is set",
                    pipeline->feeds ? "; warning: given inputs were not used" : "");

    text_end_with(result->summary, sizeof result->summary, ending.text);
}

static bool optimize_file(const Pipeline *pipeline, const char *input, const char *output,
                          JobResult *result, Problem *problem)
{
    json_auto_t *samples = samples_of_model(input, pipeline->feeds);
    Pipeline own = *pipeline;

    own.samples = samples;
    return samples ? sequence_run(&own, input, output, result, problem) : FAIL_MEMORY(problem);
}

bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  JobResult *result, Problem *problem)
{
    struct stat status;

    *result = (JobResult){0};
    bool is_folder = stat(input, &status) == 0 && S_ISDIR(status.st_mode);
    if (!is_folder && options_have(pipeline->options, "search", "on"))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "search=on needs the model's whole folder, with its generation_config.json");
    bool ok = is_folder ? folder_optimize(pipeline, input, output, result, problem)
                        : optimize_file(pipeline, input, output, result, problem);
    if (!ok && !pipeline_refused(problem))
        return false;
    if (!result_finish(result, problem))
        return false;
    if (ok && !pipeline_verifies(pipeline))
        tell_unverified(pipeline, result);
    return ok;
}
