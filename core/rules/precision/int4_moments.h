/* What calibration has measured of the activations that meet a matrix, as the Plan has it. */
#ifndef RULES_PRECISION_INT4_MOMENTS_H
#define RULES_PRECISION_INT4_MOMENTS_H

#include "rules/precision/matrices.h"
#include "weights/feedback.h"

typedef struct {
    const Feedback *feedback; /* NULL if the plan has nothing */
    double surge;             /* as in request/calibration.h */
} Measured;

/* Each fails the job where the numbers are not those of so many channels. */
Measured measured_read(Job *job, const Choice *choice, size_t channels);
const Measured *measured_for(Match *m, const Matrix *matrix);

#endif
