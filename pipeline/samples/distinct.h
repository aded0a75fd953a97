/* Sets of inputs that are copies of each other, however each was named or packed. */
#ifndef PIPELINE_SAMPLES_DISTINCT_H
#define PIPELINE_SAMPLES_DISTINCT_H

#include "pipeline/samples/read.h"

/* A new list without the sets that give the model `job->input` what an earlier one does. Those that
 * cannot be read stay, for their reader to tell of. NULL when out of memory. */
json_t *samples_distinct(const OnnxfuseJob *job, const json_t *sets);

#endif
