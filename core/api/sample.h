/* What the pipeline needs of the core to make a feed of a user's arrays. It is not installed. */
#ifndef API_SAMPLE_H
#define API_SAMPLE_H

#include "probing.h"

#define ONNXFUSE_MAX_SAMPLE_BYTES ((uint64_t)1 << 30)

typedef struct {
    OnnxfuseTensor tensor;
    const char *file;  /* its own, where it has one */
    const char *fault; /* if set, it is only a name, and this says why: "holds objects" */
    bool has_position; /* among the inputs that must be given; it counts if no input has its name */
    size_t position;
} OnnxfuseArray;

/* One set of inputs, as the user saved it. */
typedef struct {
    const char *label;
    const OnnxfuseArray *arrays;
    size_t count;
} OnnxfuseSample;

typedef void (*OnnxfuseVisitSample)(void *context, const OnnxfuseSample *sample);

/* Reads input_0.pb, input_1.pb and so on in the folder `job->input`. The sample has no label, and
 * lasts only for the call. */
OnnxfuseStatus onnxfuse_read_test_data(const OnnxfuseJob *job, OnnxfuseVisitSample visit,
                                       void *context, OnnxfuseError *error);

/* A model's inputs as it declares them, under the options' `dim`. It lasts only for the call. */
typedef struct OnnxfuseSignature OnnxfuseSignature;
typedef void (*OnnxfuseVisitSignature)(void *context, const OnnxfuseSignature *signature);

OnnxfuseStatus onnxfuse_read_signature(const OnnxfuseJob *job, OnnxfuseVisitSignature visit,
                                       void *context, OnnxfuseError *error);

typedef enum {
    ONNXFUSE_FIT_NONE,  /* no array has an input's name */
    ONNXFUSE_FIT_SOME,  /* an input has no array, or an array no input */
    ONNXFUSE_FIT_NAMES, /* a shape is wrong, or a type that no values could excuse */
    ONNXFUSE_FIT_LOOSE, /* by position, or with arrays to spare */
    ONNXFUSE_FIT_EXACT
} OnnxfuseFit;

/* It reads no array's data. */
OnnxfuseFit onnxfuse_rate_sample(const OnnxfuseSignature *signature, const OnnxfuseSample *sample);

/* Offers the sample as a feed, in the inputs' own types. Fails with the first mismatch. */
OnnxfuseStatus onnxfuse_feed_sample(const OnnxfuseSignature *signature,
                                    const OnnxfuseSample *sample, OnnxfuseTryFeed try_feed,
                                    void *context, OnnxfuseError *error);

/* A hash of the names, shapes and elements of a feed that was made from a sample. */
uint64_t onnxfuse_feed_digest(const OnnxfuseFeed *feed);

#endif
