/* Verifies a program's links: each group of linked models is run as a chain. */
#ifndef PIPELINE_CHAINS_H
#define PIPELINE_CHAINS_H

#include "pipeline/program.h"

typedef struct {
    const Pipeline *pipeline;
    const Program *program;
    OnnxfuseOptions *const *options; /* of each model */
    const char *input, *output;      /* the folders */
} ChainsRequest;

/* Adds the chains to `result`, which has each of the program's models. Where one fails, the others
 * are still run, and the problem is one for which pipeline_refused holds. */
bool chains_verify(const ChainsRequest *request, JobResult *result, Problem *problem);

#endif
