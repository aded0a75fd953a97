/* Where jobs outlive the process. Each call is one transaction and is safe from any thread. Once it
 * returns, a change survives a power cut, unless the job is attached. */
#ifndef SERVER_JOBS_STORE_H
#define SERVER_JOBS_STORE_H

#include "server/jobs/job.h"

typedef struct Store Store;

/* Brings an older format up to date, and refuses a newer one. */
Store *store_open(const char *folder, Problem *problem);
void store_close(Store *store);

/* `event`, if not NULL, names the registry event behind the job, and is remembered for good. For
 * one that is already known nothing is stored, and `earlier` is its job; else `earlier` is empty.
 */
bool store_insert(Store *store, const Job *job, const char *event, JobId *earlier,
                  Problem *problem);

/* `owner` is empty where the event is new. */
bool store_find_event(Store *store, const char *event, JobId *owner, Problem *problem);

/* Each fails with PROBLEM_NOT_FOUND where the job is gone. */
bool store_get(Store *store, JobId id, Job *job, Problem *problem);
bool store_update(Store *store, const Job *job, Problem *problem);
bool store_delete(Store *store, JobId id, Problem *problem);

typedef enum { LIST_NEWEST_FIRST, LIST_UNFINISHED, LIST_FINISHED_OLDEST_FIRST } Listing;

typedef struct {
    Listing listing;
    size_t limit;
    int64_t cursor;    /* start past this sequence number, unless 0; not for finished jobs */
    const char *state; /* or NULL for any; only for LIST_NEWEST_FIRST */
} JobQuery;

typedef struct {
    Job *jobs; /* without their reports */
    size_t count;
} JobList;

bool store_list(Store *store, const JobQuery *query, JobList *list, Problem *problem);
void job_list_free(JobList *list);

/* What finished jobs take on disk. */
bool store_total_bytes(Store *store, uint64_t *bytes, Problem *problem);

/* Forgets all attached jobs. */
bool store_drop_attached(Store *store, Problem *problem);

/* Small named values that the daemon keeps between runs. A missing one reads as NULL. */
bool store_get_note(Store *store, const char *name, json_t **value, Problem *problem);
bool store_set_note(Store *store, const char *name, const json_t *value, Problem *problem);

#endif
