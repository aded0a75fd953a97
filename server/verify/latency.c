/* The two models take turns, so that whatever else the machine is doing slows both alike. */
#include "server/base/clock.h"
#include "server/verify/comparison.h"

#include <stdlib.h>

enum { MIN_PAIRS = 3, MAX_PAIRS = 31 };
#define ENOUGH_SECONDS 1.0

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples, int count)
{
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

static bool time_run(Comparison *comparison, int model, double *milliseconds)
{
    double start = clock_seconds();
    bool ran = runtime_run(comparison->runtime, comparison->sessions[model], &comparison->kept,
                           &comparison->outputs[model]);

    *milliseconds = (clock_seconds() - start) * 1000;
    return ran;
}

/* Both are warm, having run this feed for the comparison. */
json_t *comparison_time(Comparison *comparison)
{
    double samples[MODEL_COUNT][MAX_PAIRS], end = clock_seconds() + ENOUGH_SECONDS;
    int pairs = 0;

    for (; pairs < MAX_PAIRS && (pairs < MIN_PAIRS || clock_seconds() < end); pairs++) {
        int first = pairs % MODEL_COUNT;
        if (!time_run(comparison, first, &samples[first][pairs]) ||
            !time_run(comparison, !first, &samples[!first][pairs]))
            return NULL;
    }
    double before = median(samples[ORIGINAL], pairs), after = median(samples[RESULT], pairs);
    return json_pack("{sf sf sf si ss}", "before_ms", before, "after_ms", after, "speedup",
                     before / after, "runs", pairs, "inputs",
                     text_member(json_array_get(comparison->ran, comparison->kept_index), "label"));
}
