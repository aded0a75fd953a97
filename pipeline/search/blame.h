/* Finding the rule or option behind a failed verification, by optimizing again without it. */
#ifndef PIPELINE_SEARCH_BLAME_H
#define PIPELINE_SEARCH_BLAME_H

#include "pipeline/draft.h"

/* Adds to the draft's verification what it found within max_blame_time, and what to do next.
 * False only where the job itself must end. */
bool blame_draft(ModelRun *run, Draft *failed, const Progress *progress);

#endif
