/* The one place where a model is run through the core, for the command line and the daemon. */
#ifndef SERVER_MODEL_PIPELINE_H
#define SERVER_MODEL_PIPELINE_H

#include "server/model/progress.h"
#include "server/settings.h"

typedef struct {
    const Settings *settings;
    const OnnxfuseOptions *options;
    Progress progress;
} Pipeline;

/* Optimizes, and verifies as the options ask. The caller frees result->report, which a model that
 * verification refused has too. Nothing is synced to disk. */
bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem);

/* The same without verification. */
bool pipeline_optimize(const Pipeline *pipeline, const char *input, const char *output,
                       OnnxfuseResult *result, Problem *problem);

#endif
