#include "server/verify/threshold.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

/* From the finest to the coarsest. docs/verification.md has the measurements behind them. */
static const Threshold thresholds[] = {
    {TYPE_FLOAT, "float32", "keep", .max_relative_error = 1e-4},
    {TYPE_FLOAT16, "float16", "fp16", .min_cosine = 0.999},
    {TYPE_BFLOAT16, "bfloat16", "", .min_cosine = 0.99},
    {TYPE_INT8, "int8", "int8", .min_cosine = 0.99},
};

const Threshold *threshold_choose(int32_t coarsest_type, const char *precision)
{
    const Threshold *threshold = &thresholds[COUNT(thresholds) - 1];

    while (threshold > thresholds && threshold->type != coarsest_type &&
           strcmp(threshold->precision, precision) != 0)
        threshold--;
    return threshold;
}

json_t *threshold_to_json(const Threshold *threshold)
{
    if (threshold_is_exact(threshold))
        return json_pack("{ss sf}", "rounding", threshold->name, "max_relative_error",
                         threshold->max_relative_error);
    return json_pack("{ss sf}", "rounding", threshold->name, "min_cosine", threshold->min_cosine);
}

PRINTF_LIKE(2, 3) static Judgement judgement(Verdict verdict, const char *format, ...)
{
    Judgement made = {.verdict = verdict};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.reason, sizeof made.reason, format, arguments);
    va_end(arguments);
    return made;
}

static Judgement judge_exact(const Threshold *threshold, const Difference *difference)
{
    double error = fmax(difference_relative(difference), difference->max_mask_error);

    if (!(error <= threshold->max_relative_error))
        return judgement(VERDICT_FAILED, "is off by %.2g of its largest value; %g is allowed",
                         error, threshold->max_relative_error);
    if (difference->unequal)
        return judgement(VERDICT_FAILED, "differs in %llu of %llu elements",
                         (unsigned long long)difference->unequal,
                         (unsigned long long)difference->compared);
    return (Judgement){VERDICT_PASSED, ""};
}

static Judgement judge_lossy(const Threshold *threshold, const Difference *difference)
{
    double cosine = difference_cosine(difference), gain = difference_gain(difference);
    /* The distance that the lowest cosine allows between two unit vectors. */
    double slack = sqrt(2 * (1 - threshold->min_cosine));

    if (!(cosine >= threshold->min_cosine))
        return judgement(VERDICT_FAILED, "has a cosine similarity of %.5f; %s needs %g", cosine,
                         threshold->name, threshold->min_cosine);
    if (!(fabs(gain - 1) <= slack))
        return judgement(VERDICT_FAILED, "is %.3g times as large; %s allows %.3g to %.3g", gain,
                         threshold->name, 1 - slack, 1 + slack);
    if (difference->unequal)
        return judgement(VERDICT_INCONCLUSIVE,
                         "differs in %llu of %llu elements, as %s may make it do at a near tie",
                         (unsigned long long)difference->unequal,
                         (unsigned long long)difference->compared, threshold->name);
    return (Judgement){VERDICT_PASSED, ""};
}

Judgement threshold_judge(const Threshold *threshold, const Difference *difference)
{
    if (difference->fault)
        return judgement(VERDICT_FAILED, "%s", difference->fault);
    if (difference->unreadable)
        return judgement(VERDICT_INCONCLUSIVE, "is of a type that cannot be compared");
    return threshold_is_exact(threshold) ? judge_exact(threshold, difference)
                                         : judge_lossy(threshold, difference);
}
