/* One model's way through the pipeline. */
#ifndef PIPELINE_SEQUENCE_H
#define PIPELINE_SEQUENCE_H

#include "pipeline/pipeline.h"

/* pipeline_run, for a file. */
bool sequence_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem);

#endif
