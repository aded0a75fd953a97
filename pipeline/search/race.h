/* One draft's time against another's, on the typical sets of inputs. */
#ifndef PIPELINE_SEARCH_RACE_H
#define PIPELINE_SEARCH_RACE_H

#include "pipeline/search/search.h"

typedef struct {
    json_t *sets;   /* the timings, for the report; NULL where there are none */
    double speedup; /* the challenger's, as the geometric mean */
    bool wins;
} Score;

/* Whether a race could tell the two apart. */
bool drafts_differ(const Draft *a, const Draft *b);

/* Whether one can stand in for the other: under beams=shared, the rules decide a cache's shape. */
bool drafts_take_same_calls(const Draft *a, const Draft *b);

/* The caller owns `sets`. */
Score race(Search *search, const Draft *leader, const Draft *challenger);

#endif
