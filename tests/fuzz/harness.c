#include "tests/fuzz/harness.h"

#include <stdio.h>
#include <stdlib.h>

OnnxfuseJob job_on(const uint8_t *data, size_t size)
{
    OnnxfuseJob job = {.input = "input.onnx",
                       .output = "output.onnx",
                       .max_memory = (uint64_t)256 << 20,
                       .max_nodes = 20000,
                       .max_seconds = 5};
    FILE *file = fopen(job.input, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        perror(job.input);
        abort();
    }
    return job;
}

void expect_clean(const OnnxfuseError *error)
{
    if (error->status == ONNXFUSE_INTERNAL_ERROR || (error->status && !*error->detail)) {
        fprintf(stderr, "%s: %s\n", onnxfuse_status_code(error->status), error->detail);
        abort();
    }
}
