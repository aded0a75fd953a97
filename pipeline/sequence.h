/* One model's way through the pipeline. */
#ifndef PIPELINE_SEQUENCE_H
#define PIPELINE_SEQUENCE_H

#include "pipeline/pipeline.h"

/* Adds the model to `result`, also where verification refuses it. */
bool sequence_run(const Pipeline *pipeline, const char *input, const char *output,
                  JobResult *result, Problem *problem);

#endif
