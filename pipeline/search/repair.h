/* repair=on: keeps the fewest bytes in higher precision that make a lossy result pass. */
#ifndef PIPELINE_SEARCH_REPAIR_H
#define PIPELINE_SEARCH_REPAIR_H

#include "pipeline/search/search.h"

typedef struct {
    size_t n_kept;
    json_t *description; /* the report's "repair", for the caller to free */
} Repaired;

/* Replaces a failed draft by one that passes, where it finds one within max_repair_time. False only
 * where the job itself must end. */
bool repair_draft(ModelRun *run, Draft *draft, const Progress *progress, Repaired *repaired);

/* Of a search that made `best`, which may be empty, from `failed` by these changes. */
Repaired repair_describe(const Search *search, const Draft *failed, const Draft *best,
                         const Choice *changes, size_t n_changes);

#endif
