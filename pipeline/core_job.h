/* A call into the core under a job's limits, which ends when the job is cancelled. */
#ifndef PIPELINE_CORE_JOB_H
#define PIPELINE_CORE_JOB_H

#include "pipeline/settings.h"
#include "support/problem.h"
#include "support/progress.h"

typedef struct {
    OnnxfuseJob job; /* these two are for the call */
    OnnxfuseError error;
    const Progress *progress;
    Problem reason; /* for a cancellation */
} CoreJob;

/* The call does not move the progress bar. */
void core_job_begin(CoreJob *core, const JobSettings *settings, const Progress *progress,
                    const char *input);

/* Whether the call succeeded. `name`, unless it is NULL, heads an error of the core. */
bool core_job_end(const CoreJob *core, const char *name, Problem *problem);

#endif
