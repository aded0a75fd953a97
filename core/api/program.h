/* What the pipeline needs of the core to treat a folder's models as one program. It is not
 * installed. */
#ifndef API_PROGRAM_H
#define API_PROGRAM_H

#include "probing.h"
#include "request/shared_data.h"

#define ONNXFUSE_PORT_RANK 10

/* An input or an output of a model. */
typedef struct {
    const char *name;
    bool is_output;
    bool holds_floats; /* or may */
    int32_t type;      /* 0 if it is unknown */
    int rank;          /* -1 if it is unknown */
    /* A size that is not fixed is negative, and the same number wherever the model has it. */
    int64_t dims[ONNXFUSE_PORT_RANK];
    bool shares_rows; /* it is a cache with a row for each source, as beams=shared leaves it */
} OnnxfusePort;

typedef void (*OnnxfuseVisitPort)(void *context, const OnnxfusePort *port);

/* The sizes are those that the graph demands, which are often more than it declares. */
OnnxfuseStatus onnxfuse_ports(const OnnxfuseJob *job, OnnxfuseVisitPort visit, void *context,
                              OnnxfuseError *error);

/* A weight under a lossy precision. */
typedef struct {
    const char *name;
    int bits;        /* 0 if it stays as it is */
    uint64_t sample; /* the same for equal weights, in any model */
} OnnxfuseMatrix;

typedef void (*OnnxfuseVisitMatrix)(void *context, const OnnxfuseMatrix *matrix);

/* Those that optimizing under the job's options would report. It writes nothing. */
OnnxfuseStatus onnxfuse_matrices(const OnnxfuseJob *job, OnnxfuseVisitMatrix visit, void *context,
                                 OnnxfuseError *error);

/* Equal tensors have the same `sample`, in any model. */
typedef void (*OnnxfuseVisitLargeTensor)(void *context, uint64_t sample, uint64_t bytes);

/* It reads little of each. */
OnnxfuseStatus onnxfuse_large_tensors(const OnnxfuseJob *job, OnnxfuseVisitLargeTensor visit,
                                      void *context, OnnxfuseError *error);

/* As onnxfuse_copy, with the weights in the shared files. */
OnnxfuseStatus onnxfuse_copy_sharing(const OnnxfuseJob *job, SharedData *shared,
                                     OnnxfuseError *error);

/* One run of a model in a chain. */
typedef struct {
    const OnnxfuseTensor *given; /* the inputs that earlier runs give; their data is not read */
    size_t n_given;
    bool is_later; /* it takes one token on a cache, and any switch is on */
    OnnxfuseTryFeed try_feed;
    void *context;
} OnnxfuseStep;

/* As onnxfuse_make_feeds, but one feed, whose sizes go with the given inputs. It makes none if the
 * model, under the options' `dim`, cannot take those. */
OnnxfuseStatus onnxfuse_make_step_feed(const OnnxfuseJob *job, const OnnxfuseStep *step,
                                       OnnxfuseError *error);

#endif
