/* Clearing up after jobs. */
#ifndef SERVER_JOBS_JANITOR_H
#define SERVER_JOBS_JANITOR_H

#include "server/jobs/system.h"

/* A chore for a ticker, whose context is the Jobs. Reclaims lapsed jobs, expires finished ones, and
 * prunes. */
void janitor_make_round(void *jobs);

/* Removes the blobs that a finished job no longer needs, and then the record of a deleted one. If
 * the job is in use here, or that fails, it is false, and a later round does it. */
bool janitor_prune(Jobs *jobs, const Job *job);

#endif
