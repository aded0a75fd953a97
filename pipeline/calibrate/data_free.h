/* The result of precision=int4 without data. Calibration measures its activations, which are close
 * to the original's, come in the order of the matrices' channels, and take a fifth of the memory.
 */
#ifndef PIPELINE_CALIBRATE_DATA_FREE_H
#define PIPELINE_CALIBRATE_DATA_FREE_H

#include "pipeline/calibrate/measure.h"

/* Makes it, and fills in the measurement's matrices and values. */
bool data_free_survey(Measurement *measurement, const ModelRun *run, const Progress *progress);

/* How far a result is from the original: the sum over the outputs that are read for themselves, and
 * for logits by what they predict. Infinite where they were not compared. */
double findings_error(const Findings *findings);

/* That of the model at `path`, on the baseline's samples. False only where the job must end. */
bool measure_error(ModelRun *run, Baseline *baseline, const char *path, const Progress *progress,
                   double *error);

#endif
