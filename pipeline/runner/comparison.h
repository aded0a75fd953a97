/* Two models side by side in the child's runtime: their runs, and what those showed. What makes a
 * comparison impossible is the child's last reply. */
#ifndef PIPELINE_RUNNER_COMPARISON_H
#define PIPELINE_RUNNER_COMPARISON_H

#include "pipeline/judge/difference.h"
#include "pipeline/runner/child.h"
#include "pipeline/runner/reach.h"
#include "pipeline/runner/reading.h"

enum { ORIGINAL, RESULT, MODEL_COUNT };
enum { MAX_TIMED_SETS = 4 };

/* The inputs of a run that is over, kept for another. */
typedef struct {
    Values inputs[MODEL_COUNT];
    const char *label;
    bool typical;
    double seconds[MODEL_COUNT]; /* that each model took */
} KeptSet;

static inline double kept_seconds(const KeptSet *set)
{
    return set->seconds[ORIGINAL] + set->seconds[RESULT];
}

typedef struct {
    Runtime *runtime;
    Task task;
    const json_t *only; /* as in the request */
    bool is_brief;      /* likewise */
    bool exact;         /* both models round to float32 or finer */
    bool made;          /* the feeds are made ones, so that a plainer one can follow */
    bool supplements;   /* they follow the user's, and run only to reach a further branch */
    bool narrow;        /* an optimized model takes int32 where the original takes int64 */
    bool shares_beams;  /* an optimized model may hold a run of equal rows once */
    OrtSession *sessions[MODEL_COUNT];
    const Values *handed;        /* in a chain: for each model, inputs that replace the feed's */
    Values outputs[MODEL_COUNT]; /* once paired, of the same names */
    Difference *differences;     /* one for each output */
    Cut *cuts;                   /* likewise */
    Cut padding;                 /* of the tokens, where a lossy result has logits */
    Reach reach[MODEL_COUNT];
    const json_t *seeded; /* the request's models, where they draw random numbers */

    json_t *ran;     /* {"label", "shapes"} of each feed that the original ran */
    json_t *refused; /* from the label of each other feed to the cause */
    char fault[600]; /* why the result could not follow the original */

    double last_run[MODEL_COUNT]; /* its seconds */
    uint64_t most_positions;      /* of a feed so far */
    double pace;                  /* the seconds that each of them took */
    double cpu_pace;              /* the same in CPU time, which a busy machine does not stretch */

    KeptSet kept[1 + MAX_TIMED_SETS]; /* the first of all, and typical ones */
    size_t n_kept;
    const KeptSet *first_timed;
} Comparison;

/* Whether the job's options have been applied to this one of the two. */
static inline bool comparison_is_optimized(const Comparison *comparison, int model)
{
    return model == ORIGINAL ? comparison->task == TASK_RACE : comparison->task != TASK_NOISE;
}

static inline bool comparison_misses_branches(const Comparison *comparison)
{
    return comparison->reach[ORIGINAL].missing || comparison->reach[RESULT].missing;
}

/* Loads one of the request's two `models`. `stands_in`: the CPU does, for a GPU. */
OrtSession *comparison_load(Runtime *runtime, const json_t *models, int model, bool stands_in);

/* Runs both models and gathers their differences. Returns whether the original ran. */
bool comparison_try(Comparison *comparison, const OnnxfuseFeed *feed);
void comparison_refuse(Comparison *comparison, const char *label, const char *cause);

/* {"inputs", "refused_inputs", "outputs"}, and any "fault". */
json_t *comparison_findings(Comparison *comparison);

/* latency.c: an entry for each typical set, or failing those for the first of all. */
json_t *comparison_time(Comparison *comparison);

/* profile.c: for each model, an object from operators' names to their microseconds in one run.
 * NULL where the runtime has no such profiler, or the run has too many events. */
json_t *comparison_profile(Comparison *comparison, const KeptSet *set);

#endif
