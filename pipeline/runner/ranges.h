/* The child's side of calibration under int8. Its model is the original, and its request has, as
 * request/calibration.h describes them:
 *
 *   values  {NAME: {"group", "addend"}}      layers  [{"result", "input"}]
 *
 * Beside what observer.h says, it replies with objects from a name to a Plan's numbers: "ranges"
 * and "means"; and, for values whose channels are equalized, "factors" and "equalized_ranges". */
#ifndef PIPELINE_RUNNER_RANGES_H
#define PIPELINE_RUNNER_RANGES_H

#include "pipeline/runner/runtime.h"

#include <jansson.h>

void ranges_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job);

#endif
