/* The fixed pool of threads that take jobs from the queue. */
#ifndef SERVER_JOBS_WORKERS_H
#define SERVER_JOBS_WORKERS_H

#include "server/jobs/jobs.h"

typedef struct Workers Workers;

/* How many run uploads. */
size_t workers_count(const Settings *settings);

Workers *workers_start(Jobs *jobs, Problem *problem);

/* Stops the queue. A job that was running is queued again for the next start. NULL is allowed. */
void workers_stop(Workers *workers);

#endif
