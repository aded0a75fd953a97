/* A model under another name, which its external data then has too. */
#include "api/program.h"
#include "io/io.h"

static void copy(Job *job, void *shared)
{
    Written written =
        model_write_sharing(model_load(job, job->request.input), job->request.output, shared);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_copy(const OnnxfuseJob *job, OnnxfuseError *error)
{
    return job_run(job, error, copy, NULL);
}

OnnxfuseStatus onnxfuse_copy_sharing(const OnnxfuseJob *job, SharedData *shared,
                                     OnnxfuseError *error)
{
    return job_run(job, error, copy, shared);
}
