/* The jobs that this replica's workers are running, and whose turn it is to claim the next. */
#ifndef SERVER_JOBS_RUNS_H
#define SERVER_JOBS_RUNS_H

#include "server/jobs/job.h"

#include <pthread.h>
#include <sys/queue.h>

/* Why a run must stop; a later one overrides an earlier one. */
typedef enum {
    STOP_NONE,
    STOP_SHUTDOWN,
    STOP_REVOKED /* the job was cancelled, or given to another */
} Stop;

typedef struct Runs Runs;

/* One to a worker. From runs_end_turn to runs_end, only the functions below may touch it. */
typedef struct Run {
    Runs *runs;
    JobId id;
    int64_t attempt;
    Lane lane;
    bool suspect; /* see records_suspect; no job of its lane starts beside it */
    Stop stop;
    ShortText stage;
    double progress;
    double renewed_at; /* on clock_seconds(), and no later than the database has it */
    double lease;
    LIST_ENTRY(Run) link;
} Run;

struct Runs {
    pthread_mutex_t lock;   /* never held across I/O */
    pthread_cond_t changed; /* a run has ended, been renewed or been told to stop */
    LIST_HEAD(, Run) all;
    struct {
        pthread_cond_t opened;
        bool has_work, claiming, runs_suspect;
        size_t running;
    } lanes[LANE_COUNT];
    bool stopped;
};

void runs_init(Runs *runs);

/* Says that a job may be waiting in the records. */
void runs_offer_work(Runs *runs, Lane lane);
void runs_offer_work_to_all(Runs *runs);

/* Blocks until the caller should try to claim a job; false once stopped. `alone` tells whether the
 * lane runs nothing. */
bool runs_await_turn(Runs *runs, Lane lane, bool *alone);

/* `run` is NULL if nothing was claimed. Waits until any earlier run of its job has ended, since the
 * two would share a folder. */
void runs_end_turn(Runs *runs, Lane lane, Run *run);
void runs_end(Run *run);

/* An OnnxfuseProgress whose context is a run. A registry's job, which can publish with no
 * compare-and-set, is held here while its lease is in doubt. */
bool run_report(void *run, const char *stage, double progress);
Stop run_stop(Run *run);

/* Finds one that was last renewed before `time`, and gives its ID, attempt, stage and progress. */
bool runs_next_to_renew(Runs *runs, double time, Job *job);

/* The records' answer to a renewal that was asked for at `time`. */
void runs_note_renewal(Runs *runs, const Job *job, double time, bool granted);

void runs_revoke(Runs *runs, JobId id);
void runs_stop(Runs *runs);

/* If the job runs here, fills in its stage and progress, which the record has only with a delay. */
void runs_peek(Runs *runs, Job *job);

bool runs_include(Runs *runs, JobId id);
size_t runs_count(Runs *runs);

/* Whether any job runs, or is being claimed. */
bool runs_are_busy(Runs *runs);

#endif
