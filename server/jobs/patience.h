/* How long a daemon waits for its database or its object store. Once it is about to exit, a call
 * gets a moment only, and after one call has run out of that, no other is made. So a store that
 * answers still hears of everything, and one that hangs cannot hold up the exit. */
#ifndef SERVER_JOBS_PATIENCE_H
#define SERVER_JOBS_PATIENCE_H

#include "support/problem.h"

#include <stdatomic.h>

/* One to a store. It starts zeroed, and is safe from any thread. */
typedef struct {
    _Atomic double hurried_at;
    atomic_bool spent;
} Patience;

/* How often a call that waits should ask. */
#define PATIENCE_STEP 0.25

void patience_hurry(Patience *patience);

/* For a call that began at that time on clock_seconds(). Fails with PROBLEM_UNAVAILABLE. */
bool patience_lasts(Patience *patience, double began, Problem *problem);

#endif
