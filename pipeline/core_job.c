#include "pipeline/core_job.h"

static bool may_go_on(void *context, const char *stage, double fraction)
{
    CoreJob *core = context;

    (void)fraction;
    return progress_report(core->progress, stage, 0, &core->reason);
}

void core_job_begin(CoreJob *core, const JobSettings *settings, const Progress *progress,
                    const char *input)
{
    *core = (CoreJob){{.input = input,
                       .max_memory = settings->max_job_memory,
                       .max_nodes = settings->max_nodes,
                       .on_progress = may_go_on,
                       .context = core},
                      .progress = progress};
}

bool core_job_end(const CoreJob *core, const char *name, Problem *problem)
{
    if (core->error.status == ONNXFUSE_OK)
        return true;
    if (core->reason.code) {
        *problem = core->reason;
        return false;
    }
    problem_set_core(problem, &core->error);
    if (name)
        problem_prefix(problem, name);
    return false;
}
