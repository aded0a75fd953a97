/* What the pipeline needs of the core to join models. It is not installed. */
#ifndef API_GENERATOR_H
#define API_GENERATOR_H

#include "onnxfuse.h"
#include "request/generator.h"
#include "request/shared_data.h"

typedef void (*OnnxfuseVisitGenerator)(void *context, const Generator *generator);

/* Tells from the originals what each of their inputs takes, and reads the settings. What it visits
 * lasts only for the call. */
OnnxfuseStatus onnxfuse_read_generator(const OnnxfuseJob *job, const GeneratorRequest *request,
                                       OnnxfuseVisitGenerator visit, void *context,
                                       OnnxfuseError *error);

/* Joins the results into one model at `job->output`. `shared` is NULL, or takes the weights. */
OnnxfuseStatus onnxfuse_write_generator(const OnnxfuseJob *job, const GeneratorRequest *request,
                                        SharedData *shared, OnnxfuseError *error);

/* Joins a decoder's first step, `job->input`, and its later step into one model at `job->output`.
 * ONNXFUSE_INVALID_OPTION where they do not fit together. */
OnnxfuseStatus onnxfuse_merge_steps(const OnnxfuseJob *job, const char *later,
                                    OnnxfuseError *error);

#endif
