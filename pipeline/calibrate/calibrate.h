/* calibrate=on: under int8, convolutions in uint8, on ranges that the user's samples show. Under
 * int4, weights that are rounded for the activations that those give.
 *
 *   calibrate.c   the steps in their order, and the way back to a result without data
 *   measure.c     what the core wants to know, and the child that finds it out
 *   data_free.c   the result without data, which int4 is measured on, and the error to beat
 *   statistics.c  the child's arithmetic for int8, and sketch.c that for int4
 *   spans.c       repair=on for the convolutions */
#ifndef PIPELINE_CALIBRATE_CALIBRATE_H
#define PIPELINE_CALIBRATE_CALIBRATE_H

#include "pipeline/search/repair.h"

/* A zeroed one has not run. Its texts are the caller's to free. */
typedef struct {
    json_t *description; /* for the report */
    json_t *warning;     /* why the result is not calibrated; NULL if it is */
    size_t n_samples;    /* that it was fitted to */
} Calibrated;

/* Leaves in the empty `draft` a calibrated result that has passed, or nothing where none is worth
 * having. The run's checks use only the samples that were held back from then on. False where the
 * job must end, as for want of samples. */
bool calibrate_draft(ModelRun *run, Draft *draft, const Progress *progress, Calibrated *calibrated,
                     Repaired *repaired);

#endif
