/* A model under another name, which its external data then has too. */
#include "io/io.h"

static void copy(Job *job, void *context)
{
    (void)context;
    Written written = model_write(model_load(job, job->request.input), job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_copy(const OnnxfuseJob *job, OnnxfuseError *error)
{
    return job_run(job, error, copy, NULL);
}
