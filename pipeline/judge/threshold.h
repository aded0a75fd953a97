/* How close is close enough. */
#ifndef PIPELINE_JUDGE_THRESHOLD_H
#define PIPELINE_JUDGE_THRESHOLD_H

#include "pipeline/judge/figures.h"
#include "support/text.h"

/* An exact one has max_relative_error, and any other the three limits after it. */
typedef struct {
    const char *rounding, *precision;
    int32_t type;
    double max_relative_error;
    double max_distance;              /* 1 - cosine */
    double max_kl, min_top_agreement; /* of logits */

    bool has_logits; /* the model does, so that they decide */
    bool given;      /* by `tolerance` */
} Threshold;

/* For the coarser of the original's own rounding and the job's `precision`. `tolerance` may be
 * NULL; it sets the limit of the deciding measure, and moves the others in proportion. */
Threshold threshold_choose(int32_t coarsest_type, const char *precision, bool has_logits,
                           const char *tolerance);

static inline bool threshold_is_exact(const Threshold *threshold)
{
    return threshold->max_distance == 0;
}

/* The output's figure in the deciding measure; its distance, if that is for logits alone. */
double threshold_figure(const Threshold *threshold, const OutputFigures *output);

json_t *threshold_to_json(const Threshold *threshold);

#endif
