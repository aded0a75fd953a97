/* Which parts of a model are worth calibrating. */
#ifndef RULES_PRECISION_CALIBRATED_REGIONS_H
#define RULES_PRECISION_CALIBRATED_REGIONS_H

#include "request/calibration.h"
#include "rewrite/rule.h"

/* Whether the node could work on codes, if its operands had them. */
bool can_take_codes(const Node *node);

/* Whether the plan has means for this Conv, or the job surveys which should get them. */
bool is_calibrated(const Match *m, const Node *conv);

void survey_regions(Match *m, const OnnxfuseSurvey *survey);

#endif
