/* repair=on: keeps the fewest bytes in higher precision that make a lossy result pass. */
#ifndef PIPELINE_SEARCH_REPAIR_H
#define PIPELINE_SEARCH_REPAIR_H

#include "pipeline/draft.h"

/* Replaces a failed draft by one that passes, where it finds one within max_repair_time, and adds
 * "repair" to the report. False only where the job itself must end. */
bool repair_draft(ModelRun *run, Draft *draft, const Progress *progress);

#endif
