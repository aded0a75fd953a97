#ifndef SERVER_JOBS_EXPIRY_H
#define SERVER_JOBS_EXPIRY_H

/* A chore for a ticker, whose context is the Jobs. Deletes finished jobs that are older than
 * keep_jobs, and the oldest ones while all exceed max_stored. */
void expire_jobs(void *jobs);

#endif
