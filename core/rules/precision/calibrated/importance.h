/* How large the activations are that each channel of a matrix meets, for precision=int4. */
#ifndef RULES_PRECISION_CALIBRATED_IMPORTANCE_H
#define RULES_PRECISION_CALIBRATED_IMPORTANCE_H

#include "request/calibration.h"
#include "rules/precision/matrices.h"

/* What an error in each channel costs, as float32 from 0 to 1; NULL if the plan does not tell. */
const Tensor *importance_of(Match *m, const Matrix *matrix);

void survey_products(Match *m, const OnnxfuseSurvey *survey);

#endif
