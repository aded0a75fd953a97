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

/* On success the caller frees result->report. Nothing is synced to disk. */
bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem);

#endif
