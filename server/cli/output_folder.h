/* The folder that `onnxfuse optimize` makes of an export folder. It is built out of sight, and may
 * then take the place of an empty folder, or fill one that cannot be replaced. */
#ifndef SERVER_CLI_OUTPUT_FOLDER_H
#define SERVER_CLI_OUTPUT_FOLDER_H

#include "pipeline/pipeline.h"

/* pipeline_run, for a folder. */
bool output_folder_run(const Pipeline *pipeline, const char *input, const char *output,
                       JobResult *result, Problem *problem);

#endif
