/* The two models take turns, and each pair of runs gives one ratio, so that whatever else the
 * machine is doing slows both alike. */
#include "pipeline/judge/statistics.h"
#include "pipeline/runner/comparison.h"
#include "pipeline/runner/findings.h"
#include "support/clock.h"

#include <math.h>

enum { FEWEST_PAIRS = 3, MOST_PAIRS = 61, MOST_REPEATS = 1000 };

#define SHORTEST_SAMPLE 0.0005 /* seconds; shorter runs are repeated */
#define SLOW_PAIR 2.0          /* seconds; only the first such set is timed */

/* When to stop timing one set. */
typedef struct {
    size_t pairs;   /* at least, where the time allows */
    double spread;  /* of the ratio, below which more pairs would add nothing */
    double seconds; /* at most */
    double lost;    /* a speed-up that is surely under this settles the matter */
    double warm;    /* a pair of more seconds needs no warm-up, so its first run counts */
} Patience;

static const Patience for_report = {7, 0.04, 0.7, 0, 0.2}, for_a_glance = {7, 0.04, 0.2, 0, 0.05},
                      for_race = {9, 0.02, 2, 1, SLOW_PAIR};

typedef struct {
    double before[MOST_PAIRS], ratios[MOST_PAIRS];
    size_t pairs, repeats;
    double speedup, low, high;
} Samples;

static bool time_pair(Comparison *comparison, const KeptSet *set, const Samples *samples,
                      double seconds[MODEL_COUNT])
{
    for (size_t turn = 0; turn < MODEL_COUNT; turn++) {
        size_t model = (samples->pairs + turn) % MODEL_COUNT;
        double start = runtime_clock(comparison->runtime);
        for (size_t i = 0; i < samples->repeats; i++)
            if (!runtime_run(comparison->runtime, comparison->sessions[model], &set->inputs[model],
                             &comparison->outputs[model]))
                return false;
        seconds[model] =
            fmax(runtime_clock(comparison->runtime) - start, 1e-9) / (double)samples->repeats;
    }
    return true;
}

static void add_pair(Samples *samples, const double seconds[MODEL_COUNT])
{
    samples->before[samples->pairs] = seconds[ORIGINAL];
    samples->ratios[samples->pairs++] = seconds[ORIGINAL] / seconds[RESULT];
    samples->speedup = sort_for_median(samples->ratios, samples->pairs);
    samples->low = samples->ratios[median_margin(samples->pairs)];
    samples->high = samples->ratios[samples->pairs - 1 - median_margin(samples->pairs)];
}

static bool is_enough(const Samples *samples, const Patience *patience, double spent)
{
    if (samples->pairs < FEWEST_PAIRS)
        return false;
    if (patience == &for_a_glance && samples->high < 1) /* a warning needs more than a glance */
        patience = &for_report;
    return samples->pairs == MOST_PAIRS || spent > patience->seconds ||
           (samples->pairs >= patience->pairs &&
            (samples->high - samples->low <= patience->spread * samples->speedup ||
             samples->high < patience->lost));
}

/* The runtime plans its memory on the first run of a shape, and takes it on the second. */
static bool warm_up(Comparison *comparison, const KeptSet *set, const Patience *patience,
                    Samples *samples)
{
    double seconds[MODEL_COUNT];

    samples->repeats = 1;
    if (kept_seconds(set) > patience->warm) {
        add_pair(samples, set->seconds);
        return true;
    }
    if (!time_pair(comparison, set, samples, seconds))
        return false;
    samples->repeats = (size_t)fmin(ceil(SHORTEST_SAMPLE / seconds[ORIGINAL]), MOST_REPEATS);
    return true;
}

static json_t *time_set(Comparison *comparison, const KeptSet *set, bool is_first)
{
    const Patience *patience = comparison->task == TASK_RACE       ? &for_race
                               : is_first && !comparison->is_brief ? &for_report
                                                                   : &for_a_glance;
    Samples samples = {0};
    double seconds[MODEL_COUNT];

    if (!warm_up(comparison, set, patience, &samples))
        return NULL;
    for (double start = clock_seconds(); !is_enough(&samples, patience, clock_seconds() - start);) {
        if (!time_pair(comparison, set, &samples, seconds))
            return NULL;
        add_pair(&samples, seconds);
    }
    double before_ms = 1000 * sort_for_median(samples.before, samples.pairs);
    return timing_to_json(&(Timing){set->label, before_ms, before_ms / samples.speedup,
                                    samples.speedup, samples.low, samples.high,
                                    (int64_t)samples.pairs});
}

/* A report is not kept waiting for a second slow set. */
json_t *comparison_time(Comparison *comparison)
{
    json_t *timings = json_array();

    for (const KeptSet *set = comparison->kept; set < comparison->kept + comparison->n_kept;
         set++) {
        bool is_first = !comparison->first_timed;
        bool affordable =
            is_first || kept_seconds(set) <= SLOW_PAIR || comparison->task == TASK_RACE;
        if (affordable && (set->typical || comparison->n_kept == 1) &&
            json_array_append_new(timings, time_set(comparison, set, is_first)) == 0 && is_first)
            comparison->first_timed = set;
    }
    return timings;
}
