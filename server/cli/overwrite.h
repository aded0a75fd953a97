/* Keeps `onnxfuse optimize` from writing over what it reads. */
#ifndef SERVER_CLI_OVERWRITE_H
#define SERVER_CLI_OVERWRITE_H

#include "pipeline/pipeline.h"

/* `report` may be NULL. A model may replace itself, and then its data file too. */
bool overwrite_check(const Pipeline *pipeline, const char *input, const char *output,
                     const char *report, Problem *problem);

#endif
