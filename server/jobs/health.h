/* Whether this replica can take jobs. */
#ifndef SERVER_JOBS_HEALTH_H
#define SERVER_JOBS_HEALTH_H

#include "server/jobs/system.h"

/* A chore for a ticker, whose context is the Jobs: probes the database and the object store, and
 * logs when one goes or comes back. If data_dir is gone it has the daemon stop, so that a
 * supervisor starts it anew. */
void health_check(void *jobs);

/* The problem names no host, as /readyz shows it without a token. */
bool health_admits_jobs(Jobs *jobs, Problem *problem);

bool health_has_blobs(Jobs *jobs);

/* Whether to claim jobs that another replica could run. One that fails each job at once would
 * otherwise empty the queue before the others could. */
bool health_shares_work(Jobs *jobs);

/* Leaves such jobs to the others for a lease. */
void health_note_full_disk(Jobs *jobs);

/* Whether all could reach the database for a whole lease. Until then a lease may have lapsed only
 * because its owner could not renew it. */
bool health_trusts_leases(Jobs *jobs);

#endif
