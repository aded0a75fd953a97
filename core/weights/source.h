/* The files that a model's weights lie in. */
#ifndef WEIGHTS_SOURCE_H
#define WEIGHTS_SOURCE_H

#include "base/job.h"

/* A model may have thousands of data files, so they share one descriptor. */
typedef struct {
    Job *job;
    const struct Source *current;
    int descriptor;
} SourceCache;

typedef struct Source {
    SourceCache *cache;
    const char *path;
    const char *label; /* what the user calls it */
    uint64_t size;
} Source;

SourceCache *source_cache_new(Job *job);

/* Fails unless `path` is a regular file. */
const Source *source_new(SourceCache *cache, const char *path, const char *label);

/* Valid until another source is used. */
int source_descriptor(const Source *source);

void source_read(const Source *source, uint64_t offset, size_t size, void *out);

#endif
