/* tune=on: which form is fastest differs by processor, so the candidates race on this one. */
#ifndef PIPELINE_SEARCH_TUNE_H
#define PIPELINE_SEARCH_TUNE_H

#include "pipeline/draft.h"

/* Replaces a verified draft by a faster one that verifies as well, where it finds one within
 * max_tune_time, and adds "tuning" to the report. False only where the job itself must end. */
bool tune_draft(ModelRun *run, Draft *draft, const Progress *progress);

#endif
