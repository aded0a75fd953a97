/* The job system as requests see it. /optimize, /jobs and the webhooks all submit through here. */
#ifndef SERVER_JOBS_JOBS_H
#define SERVER_JOBS_JOBS_H

#include "server/jobs/queue.h"
#include "server/jobs/store.h"
#include "server/metrics.h"

typedef struct {
    const Settings *settings;
    Store *store;
    Queue *queue;
    Metrics *metrics;
    int lock; /* on the data directory */
} Jobs;

/* Locks the data directory and takes up what the last run left. Call jobs_close whatever it
 * returns. */
bool jobs_open(Jobs *jobs, const Settings *settings, Problem *problem);
void jobs_close(Jobs *jobs);

/* Stores a job whose files are in place, and puts its ticket in line. On failure the ticket is
 * still the caller's. */
bool jobs_submit(Jobs *jobs, Job *job, Ticket *ticket, Problem *problem);

/* Submits a registry's job unless `event` has had one; then `earlier` is that job, else empty. */
bool jobs_submit_once(Jobs *jobs, Job *job, const char *event, JobId *earlier, Problem *problem);

bool jobs_get(Jobs *jobs, JobId id, Job *job, Problem *problem);
void jobs_cancel(Jobs *jobs, JobId id);

/* Cancels the job if need be, and forgets it. Its files stay while a request holds it. */
bool jobs_delete(Jobs *jobs, JobId id, Problem *problem);
void jobs_release(Jobs *jobs, Hold *hold);

/* Ends a job with job->error, or with none as a success: stores and logs the outcome, gives up the
 * ticket, and removes the files that are no longer needed. */
void jobs_finish(Jobs *jobs, Job *job, Ticket *ticket);

/* Gives up a ticket without an outcome, and removes the job's files if it was deleted. */
void jobs_let_go(Jobs *jobs, Ticket *ticket);

#endif
