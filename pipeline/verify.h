/* Verification: a child measures a result against its original, and this side judges. */
#ifndef PIPELINE_VERIFY_H
#define PIPELINE_VERIFY_H

#include "pipeline/judge/status.h"
#include "pipeline/runner/check.h"

/* The report's "verification" object. Whatever becomes of the child, that is the answer: NULL
 * means that the job itself was cancelled, or ran out of time or memory. */
json_t *verify_result(const Check *check, Problem *problem);

/* The slowest entry of its "latency" where that is slower beyond the noise; else NULL. */
const json_t *verification_slowdown(const json_t *verification);

/* A new sentence on the user's sets of inputs that the original refused; NULL if there are none. */
json_t *verification_misfit(const json_t *verification);

#endif
