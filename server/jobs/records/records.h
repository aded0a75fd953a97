/* The jobs' records, in SQLite or PostgreSQL. They are the queue, and the one truth about a job.
 *
 *     receiving -> queued <-> running -> succeeded, failed or cancelled -> deleted -> forgotten
 *
 * Each call is one transaction and is safe from any thread. Each change is a compare-and-set: it
 * fails with PROBLEM_NOT_FOUND where the job is no longer in the state that it starts from.
 *
 * A replica holds a job by a lease while it receives it, runs it, or has a client attached to it. A
 * record is made before the job's first blob and forgotten after its last, so no blob is ever
 * removed for the mere lack of a record. */
#ifndef SERVER_JOBS_RECORDS_RECORDS_H
#define SERVER_JOBS_RECORDS_RECORDS_H

#include "server/jobs/job.h"

typedef struct Records Records;

/* In database_url, or else in data_dir. Each opening is a replica with a name of its own. */
Records *records_open(const Settings *settings, Problem *problem);
void records_close(Records *records);

/* For a daemon that is about to exit: see patience.h. */
void records_hurry(Records *records);

/* Whether the table of jobs takes writes. */
bool records_probe(Records *records, Problem *problem);

/* Coming in. Each lane holds max_queue jobs that are received or queued; past that,
 * PROBLEM_QUEUE_FULL. */

bool records_reserve(Records *records, const Job *job, Problem *problem);
bool records_enqueue(Records *records, Job *job, Problem *problem);

/* For a job that never got further than being received. */
bool records_abandon(Records *records, JobId id, Problem *problem);

/* Queues the job of a registry's event, which is remembered for good. For an event that is already
 * known nothing is stored, and `earlier` is its job; else `earlier` is empty. */
bool records_enqueue_event(Records *records, Job *job, const char *event, JobId *earlier,
                           Problem *problem);

/* `job` is empty where the event is new. */
bool records_find_event(Records *records, const char *event, JobId *job, Problem *problem);

/* Running. The job's `attempt` tells this run from all others. */

typedef struct {
    Lane lane;
    bool attached_only;
    bool alone; /* nothing else runs in the lane */
} Claim;

/* A suspect may be what killed the daemons that ran it. It runs alone, so that no other job takes
 * the blame. Replicas also die of evictions, so among them one death raises no suspicion. */
bool records_suspect(const Records *records, const Job *job);

/* Takes the first in line. An attached job goes only to the replica that received it. A daemon on
 * its own lets its lane run empty for a suspect. A busy replica passes over it, and leaves it to an
 * idle one, until it has waited for ten leases. */
bool records_claim(Records *records, const Claim *claim, Job *job, Problem *problem);

/* Renews the lease, and stores the stage and progress. */
bool records_renew_run(Records *records, const Job *job, Problem *problem);

/* Stores the outcome. If it is not known whether that worked, it may be called again. */
bool records_finish(Records *records, Job *job, Problem *problem);
bool records_put_back(Records *records, const Job *job, Problem *problem);

/* For a job of LIST_LAPSED, whose replica fell silent: one that ran is queued again and one that
 * was attached is cancelled, each with a crash counted. One that was being received is abandoned.
 * Brings `job` up to date. */
bool records_reclaim(Records *records, Job *job, Problem *problem);

/* For a request that uses the job: keeps its lease alive, or once it has finished, its blobs. */
bool records_renew_hold(Records *records, JobId id, Problem *problem);

/* Going out. Each fills in `job`, which the caller clears whatever it returns. */

bool records_cancel(Records *records, JobId id, const char *why, Job *job, Problem *problem);

/* Marks a finished job as deleted. */
bool records_delete(Records *records, JobId id, Job *job, Problem *problem);

/* Says that the job's blobs were pruned as `job` calls for. A deleted job is then forgotten. */
bool records_mark_pruned(Records *records, const Job *job, Problem *problem);

/* Reading. */

/* In any state, deleted too. */
bool records_get(Records *records, JobId id, Job *job, Problem *problem);

typedef enum {
    LIST_NEWEST_FIRST,
    LIST_OLDEST_FIRST,
    LIST_OLDEST_RESULTS, /* this and the next two in the order in which they finished */
    LIST_OLDEST_FAILURES,
    LIST_OLDEST_DELIVERED,
    LIST_EXPIRED, /* finished longer ago than keep_jobs */
    LIST_LAPSED,
    LIST_TO_PRUNE /* these are leased to the caller, so that replicas share the work */
} Listing;

typedef struct {
    Listing listing;
    size_t limit;
    int64_t cursor;    /* for the first two: start past this sequence number, unless 0 */
    const char *state; /* for the first: NULL for any */
} JobQuery;

typedef struct {
    Job *jobs; /* without their reports and manifests */
    size_t count;
} JobList;

bool records_list(Records *records, const JobQuery *query, JobList *list, Problem *problem);
void job_list_free(JobList *list);

typedef struct {
    uint64_t queued;
    uint64_t stored_bytes; /* of finished jobs */
} Totals;

bool records_totals(Records *records, Totals *totals, Problem *problem);

/* The parts of stored_bytes. Unlike that sum, these cost a look at each record. */
typedef struct {
    uint64_t results, failures;
    uint64_t delivered; /* of the results, those that records_mark_delivered was told of */
} Usage;

bool records_usage(Records *records, Usage *usage, Problem *problem);
bool records_mark_delivered(Records *records, JobId id, Problem *problem);

/* Small named values that outlive the daemon. A missing one reads as NULL. */
bool records_get_note(Records *records, const char *name, json_t **value, Problem *problem);
bool records_set_note(Records *records, const char *name, const json_t *value, Problem *problem);

/* Leaves a note that is there as it is. `kept` is what the note then says. */
bool records_set_note_once(Records *records, const char *name, const json_t *value, json_t **kept,
                           Problem *problem);

/* A duty is a chore that one replica does for all. Whoever has it keeps it by asking again within
 * `seconds` and a lease. */
bool records_take_duty(Records *records, const char *name, double seconds, Problem *problem);
void records_resign_duties(Records *records);

/* At the start of a daemon that has the records to itself: ends the last one's leases. */
bool records_end_leases(Records *records, Problem *problem);
bool records_delete_attached(Records *records, Problem *problem);

/* For `onnxfuse migrate`. */

/* Adds a whole job, unless `event` is known, and remembers that. */
bool records_import(Records *records, const Job *job, const char *event, Problem *problem);

/* Copies the events and notes that `to` lacks. */
bool records_copy_registry_state(Records *from, Records *to, Problem *problem);

#endif
