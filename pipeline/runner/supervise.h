/* The parent's side of a child: gives it its turn, and keeps it within its limits. */
#ifndef PIPELINE_RUNNER_SUPERVISE_H
#define PIPELINE_RUNNER_SUPERVISE_H

#include "pipeline/settings.h"
#include "support/problem.h"
#include "support/progress.h"

typedef struct {
    const JobSettings *settings;
    json_t *request;      /* as in child.h, but for `bytes`, which is added */
    uint64_t model_bytes; /* of the two that it loads */
    double deadline;      /* on progress_clock() */
    Progress progress;
} ChildRequest;

/* All that the child replied. If it came to a bad end, "mishap" says how, and "result_alone"
 * whether the second model caused that. NULL means that the job itself must end. */
json_t *supervise(const ChildRequest *request, Problem *problem);

#endif
