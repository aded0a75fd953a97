/* The weights that several of a folder's results hold, which storage=shared would hold once. */
#ifndef PIPELINE_REPEATS_H
#define PIPELINE_REPEATS_H

#include "pipeline/pipeline.h"
#include "support/files.h"

/* The results are in `output`. Copies are told by samples, so `bytes` is an estimate. False only
 * where the job itself must end. */
bool repeats_count(const Pipeline *pipeline, const FileList *models, const char *output,
                   uint64_t *bytes, Problem *problem);

#endif
