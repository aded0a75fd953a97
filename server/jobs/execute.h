#ifndef SERVER_JOBS_EXECUTE_H
#define SERVER_JOBS_EXECUTE_H

#include "pipeline/result.h"
#include "server/jobs/job.h"
#include "support/progress.h"

/* Does a job's work, from its upload or its registry to the result folder, and fills in the
 * summary and report. On failure job->error says why. `result` gets each model's outcome. */
bool job_execute(const Settings *settings, Job *job, const Progress *progress, JobResult *result);

#endif
