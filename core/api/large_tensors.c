/* Samples of a model's large tensors, by which the copies in a folder are found. */
#include "api/program.h"

#include "io/io.h"

#define LARGE_FROM 4096 /* bytes */

typedef struct {
    OnnxfuseVisitLargeTensor visit;
    void *context;
} Listing;

static void list_tensors(Job *job, void *context)
{
    const Listing *listing = context;
    const Model *model = model_load(job, job->request.input);
    for (size_t i = 0; i < model->tensors.all.count; i++) {
        const Tensor *tensor = model->tensors.all.at[i];
        job_tick(job);
        if (tensor && tensor->bytes >= LARGE_FROM)
            listing->visit(listing->context, tensor_sample(tensor), tensor->bytes);
    }
}

OnnxfuseStatus onnxfuse_large_tensors(const OnnxfuseJob *job, OnnxfuseVisitLargeTensor visit,
                                      void *context, OnnxfuseError *error)
{
    return job_run(job, error, list_tensors, &(Listing){visit, context});
}
