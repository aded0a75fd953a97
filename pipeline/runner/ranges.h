/* The child's side of calibration. It runs the original, with its inner values exposed, on the
 * given sets, one at a time. Its request has, as request/calibration.h describes them:
 *
 *   values  {NAME: {"group", "addend"}}      layers  [{"result", "input"}]
 *
 * It replies with "given_ran", "refused_inputs", and objects from a name to a Plan's numbers:
 * "ranges" and "means"; and, for values whose channels are equalized, "factors" and
 * "equalized_ranges". */
#ifndef PIPELINE_RUNNER_RANGES_H
#define PIPELINE_RUNNER_RANGES_H

#include "pipeline/runner/runtime.h"

#include <jansson.h>

void ranges_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job);

#endif
