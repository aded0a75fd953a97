/* How close is close enough. */
#ifndef SERVER_VERIFY_THRESHOLD_H
#define SERVER_VERIFY_THRESHOLD_H

#include "server/verify/difference.h"
#include "server/verify/status.h"

/* One of the two limits is 0. */
typedef struct {
    int32_t type;
    const char *name, *precision;
    double max_relative_error, min_cosine;
} Threshold;

/* For the coarser of the original's own rounding and the job's `precision`. */
const Threshold *threshold_choose(int32_t coarsest_type, const char *precision);

static inline bool threshold_is_exact(const Threshold *threshold)
{
    return threshold->max_relative_error > 0;
}

json_t *threshold_to_json(const Threshold *threshold);

typedef struct {
    Verdict verdict;
    char reason[160]; /* goes on from "the output 'x' " */
} Judgement;

Judgement threshold_judge(const Threshold *threshold, const Difference *difference);

#endif
