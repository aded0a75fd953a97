/* Data files that several models are written into, one after another, and that hold each tensor
 * once. This outlasts the jobs that write the models. It is not installed. */
#ifndef REQUEST_SHARED_DATA_H
#define REQUEST_SHARED_DATA_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t key; /* by which an equal tensor finds it */
    uint64_t bytes;
    size_t file;
    uint64_t offset;
    char *origin; /* the file that it is a plain copy from, or NULL */
    uint64_t origin_offset;
} StoredTensor;

/* A job that fails leaves the files of no use. */
typedef struct {
    const char *const *paths; /* a job's `data_files` say what its model calls each of them */
    StoredTensor *at;         /* none at first */
    size_t count, capacity;
} SharedData;

void shared_data_free(SharedData *shared);

#endif
