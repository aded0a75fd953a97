/* Under precision=int4 each model picks the matrices that get 8 bits. A weight that several models
 * of a folder have gets 8 bits in all of them if it would in one. */
#ifndef PIPELINE_BITS_H
#define PIPELINE_BITS_H

#include "pipeline/program.h"

typedef struct {
    size_t model;
    char *name;
    uint64_t sample; /* two that differ only elsewhere count as one, which costs no accuracy */
    int bits;
} WeightBits;

/* A zeroed one changes no model. */
typedef struct {
    WeightBits *at;
    size_t count, capacity;
} Bits;

/* Adds what the model at `path` would do by itself under these options. It writes no file. */
bool bits_add_model(Bits *bits, const Pipeline *pipeline, size_t model, const char *path,
                    Problem *problem);

/* Call it once, after the last model. */
void bits_settle(Bits *bits);

/* Adds `keep_8bit` for the weights that this model would give fewer bits than another. */
bool bits_add_options(const Bits *bits, size_t model, json_t *options, Problem *problem);

void bits_free(Bits *bits);

#endif
