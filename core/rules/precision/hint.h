/* What precision=int8 and calibrate=on would gain, by the cost model. */
#ifndef RULES_PRECISION_HINT_H
#define RULES_PRECISION_HINT_H

#include "rewrite/outcome.h"

/* For a finished result in float32. */
void hint_at_int8(const Model *model, const Target *target, Outcome *outcome);

/* Under precision=int8, before the convolutions are quantized. Only the first call counts. */
void hint_at_calibration(Match *m);

#endif
