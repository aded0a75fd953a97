#include "pipeline/runner/beams.h"

#include <string.h>

enum { SHARED_CACHE_RANK = 4 };

OrtValue *beams_repeat(Runtime *runtime, OrtValue *value, size_t beams)
{
    Array rows, runs;
    OrtValue *copy;

    if (!array_read(runtime, value, &rows) || !rows.rank || !rows.dims[0] ||
        !array_element_size(&rows))
        return NULL;
    size_t n_rows = (size_t)rows.dims[0], bytes = rows.count / n_rows * array_element_size(&rows);
    rows.dims[0] *= (int64_t)beams;
    if (!runtime_ok(runtime, runtime->api.CreateTensorAsOrtValue(runtime->allocator, rows.dims,
                                                                 rows.rank, rows.type, &copy)))
        return NULL;
    if (!array_read(runtime, copy, &runs)) {
        runtime->api.ReleaseValue(copy);
        return NULL;
    }
    for (size_t row = 0; bytes && row < n_rows * beams; row++)
        memcpy((char *)runs.data + row * bytes, (const char *)rows.data + row / beams * bytes,
               bytes);
    return copy;
}

OrtValue *beams_unshare(Runtime *runtime, OrtValue *cache, OrtValue *whole)
{
    Array few, all;

    if (!array_read(runtime, cache, &few) || !array_read(runtime, whole, &all) ||
        few.rank != SHARED_CACHE_RANK || all.rank != SHARED_CACHE_RANK || !few.dims[0] ||
        few.dims[0] >= all.dims[0] || all.dims[0] % few.dims[0])
        return NULL;
    return beams_repeat(runtime, cache, (size_t)(all.dims[0] / few.dims[0]));
}
