/* What the libFuzzer targets share. */
#ifndef TESTS_FUZZ_HARNESS_H
#define TESTS_FUZZ_HARNESS_H

#include "onnxfuse.h"

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A job on these bytes, under limits that keep it short. Its files are in the working directory,
 * where the seeds' external data is too. */
OnnxfuseJob job_on(const uint8_t *data, size_t size);

/* Aborts unless the error is one that a user's file may cause, and says what it is. */
void expect_clean(const OnnxfuseError *error);

#endif
