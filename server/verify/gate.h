/* A result waits in a folder of its own until verification lets it out. */
#ifndef SERVER_VERIFY_GATE_H
#define SERVER_VERIFY_GATE_H

#include "server/model/pipeline.h"

/* pipeline_run, for a job that is to be verified. */
bool gate_run(const Pipeline *pipeline, const char *input, const char *output,
              OnnxfuseResult *result, Problem *problem);

#endif
