/* What the program needs of the core beyond the public header. It is not installed. */
#ifndef API_INTERNAL_H
#define API_INTERNAL_H

#include "onnxfuse.h"
#include "request/shared_data.h"

/* As onnxfuse_optimize, for a caller that itself sees to the options that run the model. */
OnnxfuseStatus onnxfuse_optimize_for_checking(const OnnxfuseJob *job, SharedData *shared, OnnxfuseResult *result,
                                              OnnxfuseError *error);

#endif
