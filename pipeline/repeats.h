/* The weights that several of a folder's results hold, which storage=shared would hold once. */
#ifndef PIPELINE_REPEATS_H
#define PIPELINE_REPEATS_H

#include "pipeline/pipeline.h"
#include "support/files.h"

/* Where that would save much, hints at it in the first model's report. The results are in
 * `output`. */
bool repeats_suggest(const Pipeline *pipeline, const FileList *models, const char *output,
                     JobResult *result, Problem *problem);

#endif
