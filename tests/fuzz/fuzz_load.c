/* Any bytes through the pre-scan, the loader and the importer, and back out through the writer. */
#include "io/io.h"
#include "tests/fuzz/harness.h"

static void round_trip(Job *job, void *context)
{
    (void)context;
    Model *model = model_load(job, job->request.input);
    if (!model_obstacle(model)) {
        model_import(model);
        model_export(model);
    }
    model_write(model, job->request.output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OnnxfuseJob job = job_on(data, size);
    OnnxfuseError error;
    job_run(&job, &error, round_trip, NULL);
    expect_clean(&error);
    return 0;
}
