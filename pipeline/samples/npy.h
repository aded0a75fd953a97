/* NumPy's .npy format, versions 1 to 3. A fault is worded to follow the array's name. */
#ifndef PIPELINE_SAMPLES_NPY_H
#define PIPELINE_SAMPLES_NPY_H

#include "probing.h"

#define NPY_CUT_SHORT "is cut short"

enum { NPY_MAX_HEADER = 10000, NPY_MAX_RANK = 32 };

typedef struct {
    int32_t type;
    size_t rank;
    int64_t dims[NPY_MAX_RANK];
    uint64_t count;
    uint64_t item_size; /* in the file; both are small enough for their product not to overflow */
    uint64_t unit_size; /* of the parts of an item that have a byte order */
    bool is_big_endian, is_fortran;
} NpyHeader;

/* Reads exactly `size` bytes, or is false. */
typedef bool (*NpyRead)(void *context, void *bytes, size_t size);

/* Returns a fault, or NULL. The elements come next. */
const char *npy_read_header(NpyRead read, void *context, NpyHeader *header);

/* The size of what npy_read_data makes. */
uint64_t npy_data_size(const NpyHeader *header);

/* Returns a fault, or NULL and in `data` the elements as an OnnxfuseTensor has them, for free(). */
const char *npy_read_data(NpyRead read, void *context, const NpyHeader *header, void **data);

#endif
