/* tune=on: which form is fastest differs by processor, so the candidates race on this one. */
#ifndef PIPELINE_SEARCH_TUNE_H
#define PIPELINE_SEARCH_TUNE_H

#include "pipeline/draft.h"

typedef struct {
    size_t n_candidates;
    json_t *description; /* the report's "tuning", for the caller to free */
} Tuned;

/* Replaces a verified draft by a faster one that verifies as well, where it finds one within
 * max_tune_time. False only where the job itself must end. */
bool tune_draft(ModelRun *run, Draft *draft, const Progress *progress, Tuned *tuned);

#endif
