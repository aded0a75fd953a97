/* The inputs of one run in a chain of models. */
#include "api/program.h"

#include "probe/steps.h"

static void make_feed(Job *job, void *context)
{
    const OnnxfuseStep *step = context;
    offer_step(job, &(StepRequest){step->given, step->n_given, .is_later = step->is_later},
               step->try_feed, step->context);
}

OnnxfuseStatus onnxfuse_make_step_feed(const OnnxfuseJob *job, const OnnxfuseStep *step,
                                       OnnxfuseError *error)
{
    return job_run(job, error, make_feed, (void *)step);
}
