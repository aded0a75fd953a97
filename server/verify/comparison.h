/* The original and the result side by side in one runtime: their runs, and what those showed. */
#ifndef SERVER_VERIFY_COMPARISON_H
#define SERVER_VERIFY_COMPARISON_H

#include "server/verify/threshold.h"

enum { ORIGINAL, RESULT, MODEL_COUNT };

typedef struct {
    Runtime *runtime;
    const Threshold *threshold;
    OrtSession *sessions[MODEL_COUNT];
    Values outputs[MODEL_COUNT];
    Difference *differences; /* one for each output */

    json_t *ran;       /* {"label", "shapes"} of each feed that the original ran */
    json_t *refused;   /* from the label of each other feed to the cause */
    char fault[600];   /* why the result could not follow the original */
    Values kept;       /* the feed to time */
    size_t kept_index; /* in `ran` */
    bool kept_is_typical;
} Comparison;

/* Once the runtime, the threshold and the sessions are set. False sets the runtime's error. */
bool comparison_begin(Comparison *comparison);

/* Runs both models and gathers their differences. Returns whether the original ran. */
bool comparison_try(Comparison *comparison, const OnnxfuseFeed *feed);

/* Adds the status, its detail and the evidence to `verification`. */
Verdict comparison_conclude(Comparison *comparison, json_t *verification);

/* latency.c: the median latency of each model on the kept feed; NULL if a run fails. */
json_t *comparison_time(Comparison *comparison);

#endif
