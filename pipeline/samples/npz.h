/* A .npz file: a zip of .npy files, as numpy.savez and numpy.savez_compressed write it. */
#ifndef PIPELINE_SAMPLES_NPZ_H
#define PIPELINE_SAMPLES_NPZ_H

#include "api/sample.h"
#include "pipeline/samples/npy.h"
#include "support/problem.h"

enum { NPZ_MAX_ENTRIES = 1024 };

typedef struct {
    OnnxfuseArray *arrays;
    NpyHeader *headers; /* which hold their sizes */
    size_t count;
} Npz;

/* What is wrong with one array is that array's fault, and no failure. Call npz_free whatever these
 * return: after a failure, `npz` has the arrays up to there. */
bool npz_read(const char *path, uint64_t max_bytes, Npz *npz, Problem *problem);

/* The names, types and shapes alone. */
bool npz_read_outline(const char *path, Npz *npz, Problem *problem);

void npz_free(Npz *npz);

#endif
