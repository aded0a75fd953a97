/* A folder's own loop in the child: the encoder and the decoder's steps, fed as Optimum feeds them.
 * The encoder's states are repeated for each beam, and only the cache that grows is reordered. */
#ifndef PIPELINE_RUNNER_DECODING_H
#define PIPELINE_RUNNER_DECODING_H

#include "pipeline/runner/reference.h"
#include "pipeline/runner/runtime.h"

typedef struct {
    Runtime *runtime;
    const Generator *generator;
    const char *const *paths;   /* one for each Part */
    const OnnxfuseFeed *source; /* the encoder's inputs, of one row */
    bool narrow;                /* the models take int32 for int64 */
} Decoding;

/* Runs each case. Where that fails, the child's last reply is an obstacle. */
void decoding_run(const Decoding *decoding, const SearchCase *cases, size_t n_cases, Found *found);

#endif
