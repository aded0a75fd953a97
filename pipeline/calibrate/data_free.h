/* The result of precision=int4 without data. Calibration measures its activations, which are close
 * to the original's, come in the order of the matrices' channels, and take a fifth of the memory.
 */
#ifndef PIPELINE_CALIBRATE_DATA_FREE_H
#define PIPELINE_CALIBRATE_DATA_FREE_H

#include "pipeline/calibrate/measure.h"

/* Makes it, and fills in the measurement's matrices and values. */
bool data_free_survey(Measurement *measurement, const ModelRun *run, const Progress *progress);

/* Whether the verified draft is closer than it to the original, on the held-back samples. False
 * only where the job itself must end. */
bool data_free_compare(const Measurement *measurement, ModelRun *run, const Draft *draft,
                       const Progress *progress, bool *is_closer);

#endif
