/* ONNX Runtime's profiler writes only to a file that it creates, which the child may not do. So
 * seccomp turns that call into a signal, whose handler answers with a file in memory that has been
 * open since before the confinement. The kernel opens nothing, and the file cannot grow. */
#ifndef PIPELINE_RUNNER_CAPTURE_H
#define PIPELINE_RUNNER_CAPTURE_H

#include <stdbool.h>
#include <stddef.h>

/* For the file's name. Nothing can be created under it, with or without seccomp. */
#define CAPTURED_PATH "/dev/null/profile"

/* Before the confinement. False where nothing can be captured. */
bool capture_prepare(void);

/* The next file that is created is captured. Any other attempt fails with EPERM. */
void capture_begin(void);

/* What was written to it, until the next capture. NULL if that was nothing, or did not fit. */
const char *capture_end(size_t *size);

#endif
