/* Which of a model's branches the sets of inputs have taken, as its probe tells. */
#ifndef PIPELINE_RUNNER_REACH_H
#define PIPELINE_RUNNER_REACH_H

#include "onnxfuse.h"
#include "pipeline/runner/array.h"

#include <jansson.h>

/* A zeroed one has no branches to ask about. */
typedef struct {
    OrtSession *probe;
    Values flags; /* of its last run */
    bool *reached;
    size_t count, missing;
} Reach;

/* Where the probe does not load, no branch counts as reached. */
void reach_open(Reach *reach, Runtime *runtime, const char *probe, size_t count);

/* Whether the inputs take a branch that no set has yet. */
bool reach_is_new(Reach *reach, Runtime *runtime, const Values *inputs);

/* Counts the branches of the inputs that were last asked about as reached. */
void reach_accept(Reach *reach, Runtime *runtime);

/* {"node", "branch", "changed", "weights"} for each outermost branch of the result that is still
 * missing. If none of those was changed, also for each such branch of the original that the result
 * lacks. `reach` has the original's first. */
json_t *reach_findings(const Reach reach[2], const OnnxfuseOptions *options, const char *original,
                       const char *result);

#endif
