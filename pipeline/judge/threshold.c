#include "pipeline/judge/threshold.h"

#include "pipeline/runner/ort_api.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* From the finest to the coarsest. docs/internals/verification.md says how each limit applies. */
static const Threshold thresholds[] = {
    {"float32", "keep", TYPE_FLOAT, .max_relative_error = 1e-4},
    {"float16", "fp16", TYPE_FLOAT16, .max_distance = 0.001, .max_kl = 0.005,
     .min_top_agreement = 0.8},
    {"bfloat16", "", TYPE_BFLOAT16, .max_distance = 0.01, .max_kl = 0.05, .min_top_agreement = 0.6},
    {"int8", "int8", TYPE_INT8, .max_distance = 0.01, .max_kl = 0.05, .min_top_agreement = 0.6},
    {"int4", "int4", -1, .max_distance = 0.05, .max_kl = 0.25, .min_top_agreement = 0.4},
};

static double deciding_limit(const Threshold *threshold)
{
    return threshold_is_exact(threshold) ? threshold->max_relative_error
           : threshold->has_logits       ? threshold->max_kl
                                         : threshold->max_distance;
}

static const char *threshold_measure(const Threshold *threshold)
{
    return threshold_is_exact(threshold) ? "relative_error"
           : threshold->has_logits       ? "kl"
                                         : "cosine_distance";
}

double threshold_figure(const Threshold *threshold, const OutputFigures *output)
{
    return threshold_is_exact(threshold)                 ? output->relative_error
           : threshold->has_logits && output->logit_rows ? output->kl
                                                         : output->cosine_distance;
}

/* The share of changed top choices grows with the root of the divergence. */
void threshold_scale(Threshold *threshold, double factor)
{
    threshold->max_relative_error *= factor;
    threshold->max_distance *= factor;
    threshold->max_kl *= factor;
    threshold->min_top_agreement =
        fmax(1 - (1 - threshold->min_top_agreement) * sqrt(fmax(factor, 1)), 0);
}

Threshold threshold_choose(int32_t coarsest_type, const char *precision, bool has_logits,
                           const char *tolerance)
{
    size_t index = COUNT(thresholds) - 1;

    while (index > 0 && thresholds[index].type != coarsest_type &&
           strcmp(thresholds[index].precision, precision) != 0)
        index--;
    Threshold threshold = thresholds[index];
    threshold.has_logits = has_logits;
    threshold.given = tolerance != NULL;
    if (tolerance)
        threshold_scale(&threshold,
                        fmax(strtod(tolerance, NULL), FLT_MIN) / deciding_limit(&threshold));
    return threshold;
}

json_t *threshold_to_json(const Threshold *threshold)
{
    json_t *object = json_pack("{ss ss sf}", "rounding", threshold->rounding, "measure",
                               threshold_measure(threshold), "limit", deciding_limit(threshold));

    if (threshold_is_exact(threshold))
        json_object_set_new(object, "max_relative_error", json_real(threshold->max_relative_error));
    else
        json_object_set_new(object, "min_cosine", json_real(fmax(1 - threshold->max_distance, -1)));
    if (!threshold_is_exact(threshold) && threshold->has_logits)
        json_object_update_new(object,
                               json_pack("{sf sf}", "max_kl", threshold->max_kl,
                                         "min_top_agreement", threshold->min_top_agreement));
    return object;
}
