/* From a model and its samples to the choices of a Plan. */
#ifndef PIPELINE_CALIBRATE_MEASURE_H
#define PIPELINE_CALIBRATE_MEASURE_H

#include "pipeline/search/search.h"

/* A zeroed one is empty. */
typedef struct {
    json_t *values; /* as in runner/ranges.h */
    json_t *layers; /* likewise; each also has its "weights" and the "seconds" that it saves */

    /* Under int4, the values are those of the result without data. */
    json_t *matrices; /* as in runner/moments.h */
    Path data_free;

    Plan plain;      /* the job's own choices, and the measured ones */
    Plan equalizing; /* changes to those */
    Plan ranking;    /* likewise: the samples choose the matrices for 8 bits */
    Findings *findings;

    Baseline trials; /* a few of the fitted samples, by which drafts are compared */
} Measurement;

/* Fills in the values and the layers; there are none where calibration would not pay. */
bool measurement_survey(Measurement *measurement, const ModelRun *run, const Progress *progress);

/* Has a child run the samples, as samples/find.h has them. Where it failed, the findings say why.
 * False only where the job itself must end. */
bool measurement_take(Measurement *measurement, ModelRun *run, const json_t *samples,
                      const Progress *progress);

void measurement_free(Measurement *measurement);

/* The largest cosine distance among the outputs; infinite where they were not compared. */
double findings_distance(const Findings *findings);

/* Makes a draft, and gives that distance on the trials. Call draft_discard whatever it returns. */
double measure_draft(Measurement *measurement, Search *search, DraftOrder order, Draft *draft);

#endif
