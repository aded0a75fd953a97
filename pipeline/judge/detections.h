/* The outputs of one run are compared together where they describe the same things: the rows of a
 * selection are matched first, and a detector's boxes are weighed by its scores. */
#ifndef PIPELINE_JUDGE_DETECTIONS_H
#define PIPELINE_JUDGE_DETECTIONS_H

#include "pipeline/judge/difference.h"

/* As difference_add for each output. `exact`: both models round to float32 or finer. */
void differences_add(Difference differences[], Runtime *runtime, const Values *original,
                     const Values *result, bool exact);

#endif
