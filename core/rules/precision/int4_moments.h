/* What calibration has measured of the activations that meet a matrix, as the Plan has it. */
#ifndef RULES_PRECISION_INT4_MOMENTS_H
#define RULES_PRECISION_INT4_MOMENTS_H

#include "rules/precision/matrices.h"
#include "weights/feedback.h"

/* These fail the job where a choice is damaged, or is not for so many channels. */
const Feedback *feedback_read(Job *job, const Choice *choice, size_t channels);

/* NULL if the plan has no moments for the matrix. */
const Feedback *planned_feedback(Match *m, const Matrix *matrix);

/* As in request/calibration.h; 0 if the plan has none. */
double planned_surge(const Match *m, const Matrix *matrix);

#endif
