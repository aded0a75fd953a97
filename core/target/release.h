/* Releases of ONNX Runtime. */
#ifndef TARGET_RELEASE_H
#define TARGET_RELEASE_H

#include "base/job.h"

typedef int Release; /* a later one is larger */

#define RELEASE(major, minor, patch) ((major)*1000000 + (minor)*1000 + (patch))
#define OLDEST_RELEASE RELEASE(1, 17, 0)
#define ANY_RELEASE INT32_MAX

/* Reads "1.20" or "1.20.1"; 0 for any other text. */
Release release_parse(const char *text);

typedef struct {
    char text[16];
} ReleaseName;

ReleaseName release_name(Release release);

/* The oldest supported release that loads a model of this opset and IR version. */
Release release_that_loads(int64_t opset, int64_t ir_version);

/* The newest opset that this release loads. */
int64_t newest_opset_of(Release release);

#endif
