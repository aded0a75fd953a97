/* Where a lossy result's error arises, from a comparison of its inner values with the original's.
 */
#ifndef PIPELINE_SEARCH_TRACE_H
#define PIPELINE_SEARCH_TRACE_H

#include "pipeline/search/search.h"

typedef struct {
    double
        *shares; /* of the outputs' error, for each of the draft's matrices; NULL without memory */
    json_t *overflows; /* the values that float16 cannot hold, and those made from them */
} Trace;

/* Where the inner values cannot be had, the shares are 0. Call trace_free. */
Trace trace_error(Search *search, const Draft *failed);
void trace_free(Trace *trace);

#endif
