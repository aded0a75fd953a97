/* The outcome of a verification. */
#ifndef PIPELINE_VERIFICATION_H
#define PIPELINE_VERIFICATION_H

#include "pipeline/judge/judge.h"
#include "pipeline/runner/findings.h"

typedef struct {
    const OutputFigures *figures;
    Verdict verdict;
    const char *worst_inputs;
    bool has_noise;
    double noise;
} JudgedOutput;

typedef struct {
    unsigned trials;
    double seconds, budget;
    bool ran_out;
} SearchCost;

/* A zeroed one has not run. */
typedef struct {
    Verdict verdict;
    char detail[2000];
    char hint[800]; /* what to do next, or "" */

    Findings *findings;
    json_t *refusals; /* as in Findings, but of the first check of this original */
    Threshold threshold;

    JudgedOutput *outputs;     /* one for each of the findings'; NULL unless they were judged */
    const JudgedOutput *worst; /* that decided against it, or NULL */
    double excess;             /* its figure over its limit; DBL_MAX where it has none */

    /* After a failure. */
    bool was_blamed;
    SearchCost blame_cost;
    ShortText culprit_rule, culprit_precision; /* at most one is not empty */
} Verification;

void verification_free(Verification *verification);

/* Sets the verdict and the detail. */
void verification_conclude(Verification *verification, Verdict verdict, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Adds a clause to the detail. */
void verification_remark(Verification *verification, const char *format, ...) PRINTF_LIKE(2, 3);

/* The timing of the first set; NULL where nothing was timed. */
const Timing *verification_latency(const Verification *verification);

/* The fastest timing, where that beats the first beyond the noise; else NULL. */
const Timing *verification_greater_gain(const Verification *verification);

/* The slowest timing, where that is slower beyond the noise; else NULL. */
const Timing *verification_slowdown(const Verification *verification);

/* The first set of inputs that the original refused; both are "" if there is none. */
typedef struct {
    const char *label, *cause;
} Refusal;

Refusal verification_refusal(const Verification *verification);

/* A new sentence on the user's sets of inputs that the original refused; NULL if there are none. */
json_t *verification_misfit(const Verification *verification);

/* The report's "verification", and its "search". */
json_t *verification_to_json(const Verification *verification);
json_t *search_cost_to_json(const SearchCost *cost);

#endif
