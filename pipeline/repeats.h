/* The weights that several of a folder's results hold, which storage=shared would hold once. */
#ifndef PIPELINE_REPEATS_H
#define PIPELINE_REPEATS_H

#include "pipeline/pipeline.h"
#include "support/files.h"

/* Bytes of large tensors. Copies are told by samples, so these are estimates. */
typedef struct {
    uint64_t all, repeated;
} Repeats;

/* The results are in `output`. False only where the job itself must end. */
bool repeats_count(const Pipeline *pipeline, const FileList *models, const char *output,
                   Repeats *repeats, Problem *problem);

#endif
