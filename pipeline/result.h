/* The report and the summary of a job of several models. */
#ifndef PIPELINE_RESULT_H
#define PIPELINE_RESULT_H

#include "support/problem.h"

bool result_collect(json_t *reports, const char *path, const char *text, Problem *problem);
bool result_merge(json_t *reports, json_t *program, OnnxfuseResult *result, Problem *problem);

#endif
