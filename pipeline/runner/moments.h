/* The child's side of calibration under int4. Its model is the result without data, and its request
 * has, as request/calibration.h describes them:
 *
 *   matrices  {NAME: {"channels", "inputs": [VALUE]}}
 *
 * Beside what observer.h says, it replies with "moments" and "surges": from each name to a Plan's
 * numbers. */
#ifndef PIPELINE_RUNNER_MOMENTS_H
#define PIPELINE_RUNNER_MOMENTS_H

#include "pipeline/runner/runtime.h"

#include <jansson.h>

void moments_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job);

#endif
