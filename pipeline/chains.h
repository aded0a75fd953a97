/* Verifies a program's links: each group of linked models is run as a chain. */
#ifndef PIPELINE_CHAINS_H
#define PIPELINE_CHAINS_H

#include "pipeline/program.h"

/* What became of one of the program's models. */
typedef struct {
    json_t *options;
    bool has_passed; /* its own verification */
} ModelResult;

typedef struct {
    const Pipeline *pipeline;
    const Program *program;
    const ModelResult *results;
    const char *input, *output; /* the folders */
} ChainsRequest;

/* Adds an entry for each chain to `reports`. Where one fails, the others are still run, and the
 * problem is one for which pipeline_refused holds. */
bool chains_verify(const ChainsRequest *request, json_t *reports, Problem *problem);

#endif
