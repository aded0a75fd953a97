/* The files that a child may read. */
#ifndef PIPELINE_RUNNER_READABLE_H
#define PIPELINE_RUNNER_READABLE_H

#include "support/files.h"

typedef struct {
    json_t *paths;
    OnnxfuseJob job; /* the limits under which a model is read */
    Path folder;     /* of the model whose data files are being added */
    uint64_t bytes;
} Readable;

/* With its data files. A model that cannot be read here fails in the child, which says why. */
void readable_add_model(Readable *readable, const char *path);

/* The user's sets of inputs for this original, which it returns. */
json_t *readable_add_sets(Readable *readable, const char *original, const json_t *samples);

#endif
