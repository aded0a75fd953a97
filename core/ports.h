/* A model's inputs and outputs, for a caller that links the models of a folder. Not installed. */
#ifndef CORE_PORTS_H
#define CORE_PORTS_H

#include "onnxfuse.h"

#define ONNXFUSE_PORT_RANK 10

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
