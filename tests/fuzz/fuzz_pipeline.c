/* Whole jobs on models that mutate.c has changed. What a job writes must load again. */
#include "io/io.h"
#include "tests/fuzz/harness.h"

#include <stdlib.h>

static void import_output(Job *job, void *context)
{
    (void)context;
    Model *model = model_load(job, job->request.output);
    if (!model_obstacle(model))
        model_import(model);
}

/* The options follow from the size, so that a finding needs no more than its file. */
static OnnxfuseOptions *options_for(size_t size)
{
    static const char *const targets[] = {"cpu", "cuda", "onnx", "webgpu"};
    static const char *const precisions[] = {"keep", "keep", "int4", "fp16", "int8"};
    static const char *const tokens[] = {"all", "all", "all", "all", "all", "last", "unpadded"};
    OnnxfuseOptions *options = onnxfuse_options_new();
    OnnxfuseError error;
    onnxfuse_options_set(options, "target", targets[size % COUNT_OF(targets)], &error);
    if (size % 11 < 3)
        onnxfuse_options_set(options, "opset", "23", &error);
    if (size % 11 == 3)
        onnxfuse_options_set(options, "runtime", "1.17", &error);
    onnxfuse_options_set(options, "force", "attention,padded-tokens", &error);
    onnxfuse_options_set(options, "tokens", tokens[size % COUNT_OF(tokens)], &error);
    onnxfuse_options_set(options, "precision", precisions[size % COUNT_OF(precisions)], &error);
    if (onnxfuse_options_check(options, &error) != ONNXFUSE_OK)
        onnxfuse_options_set(options, "precision", "keep", &error);
    return options;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OnnxfuseJob job = job_on(data, size);
    OnnxfuseOptions *options = options_for(size);
    OnnxfuseResult result;
    OnnxfuseError error;
    job.options = options;
    if (onnxfuse_optimize(&job, &result, &error) == ONNXFUSE_OK &&
        job_run(&job, &error, import_output, NULL) == ONNXFUSE_INVALID_MODEL)
        error.status = ONNXFUSE_INTERNAL_ERROR;
    expect_clean(&error);
    free(result.report);
    onnxfuse_options_free(options);
    return 0;
}
