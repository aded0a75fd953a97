#ifndef SERVER_JOBS_RECOVERY_H
#define SERVER_JOBS_RECOVERY_H

#include "server/jobs/jobs.h"

/* At start: queues the jobs that the last run left unfinished, and sweeps up its files. */
bool recover(Jobs *jobs, Problem *problem);

#endif
