#ifndef PIPELINE_RUNNER_PROBE_H
#define PIPELINE_RUNNER_PROBE_H

#include "support/problem.h"

/* Whether `library` loads as ONNX Runtime. It is tried in a forked process, so call this before any
 * thread starts. */
bool probe_runtime(const char *library, Problem *problem);

#endif
