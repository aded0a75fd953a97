/* What the program needs of the core beyond the public header. It is not installed. */
#ifndef API_INTERNAL_H
#define API_INTERNAL_H

#include "onnxfuse.h"

/* As onnxfuse_optimize, for a caller that itself sees to the options that run the model. */
OnnxfuseStatus onnxfuse_optimize_for_checking(const OnnxfuseJob *job, OnnxfuseResult *result,
                                              OnnxfuseError *error);

#define ONNXFUSE_PORT_RANK 10

/* An input or an output of a model. */
typedef struct {
    const char *name;
    bool is_output;
    bool holds_floats;
    int rank; /* -1 if it is unknown */
    /* A size that is not fixed is negative, and the same number wherever the model has it. */
    int64_t dims[ONNXFUSE_PORT_RANK];
} OnnxfusePort;

typedef void (*OnnxfuseVisitPort)(void *context, const OnnxfusePort *port);

/* The sizes are those that the graph demands, which are often more than it declares. */
OnnxfuseStatus onnxfuse_ports(const OnnxfuseJob *job, OnnxfuseVisitPort visit, void *context,
                              OnnxfuseError *error);

#endif
