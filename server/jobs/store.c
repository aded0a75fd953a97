/* The store on SQLite: one connection, used by one thread at a time. */
#include "server/jobs/store.h"

#include "server/jobs/database.h"

#include <pthread.h>
#include <stdlib.h>

#define JOB_COLUMNS                                                                     \
    "sequence, id, source, options, attached, created_at, state, crashes, started_at, " \
    "finished_at, bytes, error_code, error_detail, summary, file, publication"

struct Store {
    pthread_mutex_t lock;
    sqlite3 *database;
};

Store *store_open(const char *folder, Problem *problem)
{
    Store *store = malloc(sizeof *store);
    if (!store) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    pthread_mutex_init(&store->lock, NULL);
    store->database = database_open(PATH("%s/jobs.db", folder), problem);
    if (store->database)
        return store;
    store_close(store);
    return NULL;
}

void store_close(Store *store)
{
    if (!store)
        return;
    sqlite3_close(store->database);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static Query begin_read(Store *store, const char *sql)
{
    pthread_mutex_lock(&store->lock);
    return query_begin(store->database, sql);
}

static bool end_read(Store *store, Query *query, Problem *problem)
{
    bool ok = query_end(query, problem);

    pthread_mutex_unlock(&store->lock);
    return ok;
}

/* Without `durable` a power cut may undo the change, but never damages the file. */
static bool begin_write(Store *store, bool durable, Problem *problem)
{
    pthread_mutex_lock(&store->lock);
    return database_run(store->database,
                        durable ? "PRAGMA synchronous = FULL; BEGIN IMMEDIATE"
                                : "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
                        problem);
}

static bool end_write(Store *store, bool ok, Problem *problem)
{
    ok = ok && database_run(store->database, "COMMIT", problem);
    if (!ok)
        database_run(store->database, "ROLLBACK", &(Problem){0});
    pthread_mutex_unlock(&store->lock);
    return ok;
}

static bool fail_no_job(JobId id, Problem *problem)
{
    return FAIL(problem, PROBLEM_NOT_FOUND, "there is no job %s; it may have expired", id.text);
}

static bool find_event(Store *store, const char *event, JobId *owner, Problem *problem)
{
    Query query = query_begin(store->database, "SELECT job FROM events WHERE name = ?");

    query_bind_text(&query, event);
    text_copy(owner->text, sizeof owner->text, query_next(&query) ? query_text(&query) : "");
    return query_end(&query, problem);
}

bool store_find_event(Store *store, const char *event, JobId *owner, Problem *problem)
{
    pthread_mutex_lock(&store->lock);
    bool ok = find_event(store, event, owner, problem);
    pthread_mutex_unlock(&store->lock);
    return ok;
}

static bool insert_event(Store *store, const char *event, const JobId *job, Problem *problem)
{
    Query query = query_begin(store->database, "INSERT INTO events VALUES (?, ?)");

    query_bind_text(&query, event);
    query_bind_text(&query, job->text);
    return query_run(&query, problem);
}

static bool insert_job(Store *store, const Job *job, Problem *problem)
{
    Query query = query_begin(store->database, "INSERT INTO jobs (id, source, options, attached, "
                                               "created_at) VALUES (?, ?, ?, ?, ?)");

    query_bind_text(&query, job->id.text);
    query_bind_json(&query, job->source);
    query_bind_json(&query, job->options);
    query_bind_int(&query, job->attached);
    query_bind_int(&query, job->created_at);
    return query_run(&query, problem);
}

bool store_insert(Store *store, const Job *job, const char *event, JobId *earlier, Problem *problem)
{
    *earlier = (JobId){0};
    bool ok = begin_write(store, !job->attached, problem) &&
              (!event || find_event(store, event, earlier, problem));

    if (ok && !*earlier->text)
        ok = insert_job(store, job, problem) &&
             (!event || insert_event(store, event, &job->id, problem));
    return end_write(store, ok, problem);
}

/* Reads JOB_COLUMNS. */
static void read_job(Query *query, Job *job)
{
    *job = (Job){.sequence = query_int(query)};
    text_copy(job->id.text, sizeof job->id.text, query_text(query));
    job->source = query_json(query);
    job->options = query_json(query);
    job->attached = query_int(query);
    job->created_at = query_int(query);
    job_state_parse(query_text(query), &job->state);
    job->crashes = query_int(query);
    job->started_at = query_int(query);
    job->finished_at = query_int(query);
    job->bytes = (uint64_t)query_int(query);
    job->error.code = problem_named(query_text(query));
    text_copy(job->error.detail, sizeof job->error.detail, query_text(query));
    job->summary = query_text_copy(query);
    job->file = query_text_copy(query);
    job->publication = query_json(query);
}

bool store_get(Store *store, JobId id, Job *job, Problem *problem)
{
    Query query = begin_read(store, "SELECT " JOB_COLUMNS ", report FROM jobs WHERE id = ?");

    *job = (Job){0};
    query_bind_text(&query, id.text);
    bool found = query_next(&query);
    if (found) {
        read_job(&query, job);
        job->report = query_text_copy(&query);
    }
    if (end_read(store, &query, problem))
        return found || fail_no_job(id, problem);
    job_clear(job);
    return false;
}

static bool update_job(Store *store, const Job *job, Problem *problem)
{
    Query query = query_begin(
        store->database,
        "UPDATE jobs SET state = ?, crashes = ?, started_at = ?, finished_at = ?, bytes = ?, "
        "error_code = ?, error_detail = ?, summary = ?, file = ?, publication = ?, report = ? "
        "WHERE id = ?");

    query_bind_text(&query, job_state_name(job->state));
    query_bind_int(&query, job->crashes);
    query_bind_int(&query, job->started_at);
    query_bind_int(&query, job->finished_at);
    query_bind_int(&query, (int64_t)job->bytes);
    query_bind_text(&query, problem_name(job->error.code));
    query_bind_text(&query, job->error.detail);
    query_bind_text(&query, job->summary);
    query_bind_text(&query, job->file);
    query_bind_json(&query, job->publication);
    query_bind_text(&query, job->report);
    query_bind_text(&query, job->id.text);
    return query_run(&query, problem) &&
           (sqlite3_changes(store->database) > 0 || fail_no_job(job->id, problem));
}

bool store_update(Store *store, const Job *job, Problem *problem)
{
    /* That a job has started need not outlast a power cut: the job is not to blame for one. */
    bool durable = !job->attached && job->state != JOB_RUNNING;

    return end_write(store, begin_write(store, durable, problem) && update_job(store, job, problem),
                     problem);
}

static bool delete_job(Store *store, JobId id, Problem *problem)
{
    Query query = query_begin(store->database, "DELETE FROM jobs WHERE id = ?");

    query_bind_text(&query, id.text);
    return query_run(&query, problem) &&
           (sqlite3_changes(store->database) > 0 || fail_no_job(id, problem));
}

bool store_delete(Store *store, JobId id, Problem *problem)
{
    return end_write(store, begin_write(store, true, problem) && delete_job(store, id, problem),
                     problem);
}

bool store_drop_attached(Store *store, Problem *problem)
{
    bool ok = begin_write(store, true, problem) &&
              database_run(store->database, "DELETE FROM jobs WHERE attached", problem);

    return end_write(store, ok, problem);
}

bool store_list(Store *store, const JobQuery *wanted, JobList *list, Problem *problem)
{
    static const char *const statements[] = {
        [LIST_NEWEST_FIRST] = "SELECT " JOB_COLUMNS " FROM jobs WHERE sequence < ?1 AND "
                              "state = coalesce(?2, state) ORDER BY sequence DESC LIMIT ?3",
        [LIST_UNFINISHED] = "SELECT " JOB_COLUMNS " FROM jobs WHERE finished_at = 0 AND "
                            "sequence > ?1 ORDER BY sequence LIMIT ?3",
        [LIST_FINISHED_OLDEST_FIRST] = "SELECT " JOB_COLUMNS " FROM jobs WHERE finished_at > 0 "
                                       "ORDER BY finished_at, sequence LIMIT ?3",
    };
    bool from_newest = wanted->listing == LIST_NEWEST_FIRST && !wanted->cursor;

    *list = (JobList){.jobs = calloc(wanted->limit, sizeof(Job))};
    if (!list->jobs)
        return FAIL_MEMORY(problem);

    Query query = begin_read(store, statements[wanted->listing]);
    query_bind_int(&query, from_newest ? INT64_MAX : wanted->cursor);
    query_bind_text(&query, wanted->state);
    query_bind_int(&query, (int64_t)wanted->limit);
    while (query_next(&query))
        read_job(&query, &list->jobs[list->count++]);
    if (end_read(store, &query, problem))
        return true;
    job_list_free(list);
    return false;
}

void job_list_free(JobList *list)
{
    for (size_t i = 0; i < list->count; i++)
        job_clear(&list->jobs[i]);
    free(list->jobs);
    *list = (JobList){0};
}

bool store_total_bytes(Store *store, uint64_t *bytes, Problem *problem)
{
    Query query = begin_read(store, "SELECT sum(bytes) FROM jobs WHERE finished_at > 0");

    *bytes = query_next(&query) ? (uint64_t)query_int(&query) : 0;
    return end_read(store, &query, problem);
}

bool store_get_note(Store *store, const char *name, json_t **value, Problem *problem)
{
    Query query = begin_read(store, "SELECT value FROM notes WHERE name = ?");

    query_bind_text(&query, name);
    *value = query_next(&query) ? query_json(&query) : NULL;
    return end_read(store, &query, problem);
}

static bool set_note(Store *store, const char *name, const json_t *value, Problem *problem)
{
    Query query = query_begin(store->database, "REPLACE INTO notes VALUES (?, ?)");

    query_bind_text(&query, name);
    query_bind_json(&query, value);
    return query_run(&query, problem);
}

bool store_set_note(Store *store, const char *name, const json_t *value, Problem *problem)
{
    return end_write(
        store, begin_write(store, true, problem) && set_note(store, name, value, problem), problem);
}
