/* Which outputs of two models are compared, and as what. */
#ifndef PIPELINE_RUNNER_OUTPUTS_H
#define PIPELINE_RUNNER_OUTPUTS_H

#include "pipeline/runner/comparison.h"

/* Sets the comparison's outputs, differences and cuts, once it has its sessions. `original` is the
 * job of the original, with the options. */
void outputs_pair(Comparison *comparison, const OnnxfuseJob *original);

#endif
