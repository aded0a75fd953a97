/* The job system of one replica: where jobs are stored, and what it has in hand. A daemon on its
 * own is a replica that shares its records and blobs with none. docs/internals/daemon.md explains
 * the design. */
#ifndef SERVER_JOBS_SYSTEM_H
#define SERVER_JOBS_SYSTEM_H

#include "server/jobs/blobs/blobs.h"
#include "server/jobs/data_dir.h"
#include "server/jobs/holds.h"
#include "server/jobs/records/notices.h"
#include "server/jobs/records/records.h"
#include "server/jobs/runs.h"
#include "server/metrics.h"

/* What health.c last found. */
typedef struct {
    pthread_mutex_t lock;
    Problem records, blobs;
    /* Both on clock_seconds(), or 0. */
    double records_settled_at; /* when all are back from an outage, which one may start into */
    double disk_full_at;       /* when a job was last handed on for lack of scratch space */
} Health;

typedef struct {
    const Settings *settings;
    bool shared; /* with other replicas */
    DataDir data_dir;
    Records *records;
    Blobs *blobs;
    Notices *notices;
    Holds holds;
    Runs runs;
    Health health;
    Metrics *metrics;
    atomic_bool draining, stopped;
} Jobs;

/* Locks the data directory and takes up what the last run left. Call jobs_close whatever it
 * returns. */
bool jobs_open(Jobs *jobs, const Settings *settings, Problem *problem);
void jobs_close(Jobs *jobs);

/* Refuses new jobs, and starts only those that a client waits for. */
void jobs_drain(Jobs *jobs);

/* Whether a drain still has something to wait for. */
bool jobs_are_in_hand(Jobs *jobs);

/* Interrupts what runs, and releases workers and waiters. */
void jobs_stop(Jobs *jobs);

/* The same, for a daemon that has waited long enough: a database or an object store that hangs now
 * holds it up for a few seconds at most. */
void jobs_hurry(Jobs *jobs);

/* False where only a new start can help: data_dir is gone, or fixed credentials have expired. */
bool jobs_can_go_on(Jobs *jobs, Problem *problem);

/* Tells this replica's workers and waiters of the state that a job has just been given. */
void jobs_notice(Jobs *jobs, const Job *job);

/* Logs and counts a job that this replica has just brought to its end, and tells those who wait. */
void jobs_announce_outcome(Jobs *jobs, const Job *job);

/* For a failure in the background. One that the health check reports, or that only says that
 * another got there first, is left out. */
void jobs_log_failure(const char *event, const Problem *problem);

#endif
