#include "server/jobs/database.h"

#include <stdlib.h>
#include <string.h>

#define BUSY_TIMEOUT_MS 5000 /* a backup may hold the file for a moment */

/* Entry N takes format N to format N + 1. A released entry never changes: append another. */
static const char *const migrations[] = {
    "CREATE TABLE jobs ("
    "  sequence INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  id TEXT NOT NULL UNIQUE,"
    "  source TEXT NOT NULL,"
    "  options TEXT NOT NULL,"
    "  attached INTEGER NOT NULL,"
    "  created_at INTEGER NOT NULL,"
    "  state TEXT NOT NULL DEFAULT 'queued',"
    "  crashes INTEGER NOT NULL DEFAULT 0,"
    "  started_at INTEGER NOT NULL DEFAULT 0,"
    "  finished_at INTEGER NOT NULL DEFAULT 0,"
    "  bytes INTEGER NOT NULL DEFAULT 0,"
    "  error_code TEXT, error_detail TEXT,"
    "  summary TEXT, file TEXT, publication TEXT, report TEXT);"
    "CREATE INDEX jobs_by_finish ON jobs (finished_at, sequence, bytes);"
    "CREATE TABLE events (name TEXT PRIMARY KEY, job TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;",
};

static bool check(int status, Problem *problem)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    return FAIL(problem, status == SQLITE_FULL ? PROBLEM_DISK_FULL : PROBLEM_IO_ERROR,
                "the job database failed: %s", sqlite3_errstr(status));
}

bool database_run(sqlite3 *database, const char *sql, Problem *problem)
{
    return check(sqlite3_exec(database, sql, NULL, NULL, NULL), problem);
}

static bool migrate(sqlite3 *database, Problem *problem)
{
    Query query = query_begin(database, "PRAGMA user_version");
    uint64_t format = query_next(&query) ? (uint64_t)query_int(&query) : 0;

    if (!query_end(&query, problem))
        return false;
    if (format > COUNT(migrations))
        return FAIL(problem, PROBLEM_IO_ERROR,
                    "it has format %llu and this release reads up to %zu; run a newer onnxfuse",
                    (unsigned long long)format, COUNT(migrations));

    for (size_t step = format; step < COUNT(migrations); step++) {
        char commit[64];
        snprintf(commit, sizeof commit, "PRAGMA user_version = %zu; COMMIT", step + 1);
        if (!database_run(database, "BEGIN", problem) ||
            !database_run(database, migrations[step], problem) ||
            !database_run(database, commit, problem))
            return false;
    }
    return true;
}

sqlite3 *database_open(const char *path, Problem *problem)
{
    sqlite3 *database = NULL;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;

    if (check(sqlite3_open_v2(path, &database, flags, NULL), problem) &&
        check(sqlite3_busy_timeout(database, BUSY_TIMEOUT_MS), problem) &&
        migrate(database, problem) &&
        database_run(database, "PRAGMA journal_mode = WAL; PRAGMA temp_store = MEMORY", problem))
        return database;
    sqlite3_close(database);
    problem_prefix(problem, path);
    return NULL;
}

Query query_begin(sqlite3 *database, const char *sql)
{
    Query query = {0};

    query.status = sqlite3_prepare_v2(database, sql, -1, &query.statement, NULL);
    return query;
}

void query_bind_int(Query *query, int64_t value)
{
    if (query->status == SQLITE_OK)
        query->status = sqlite3_bind_int64(query->statement, ++query->bound, value);
}

void query_bind_text(Query *query, const char *text)
{
    if (query->status == SQLITE_OK)
        query->status = sqlite3_bind_text(query->statement, ++query->bound, text, -1, NULL);
}

void query_bind_json(Query *query, const json_t *value)
{
    if (query->status != SQLITE_OK)
        return;

    char *text = text_from_json(value, JSON_COMPACT | JSON_ENCODE_ANY);
    query->status = value && !text
                        ? SQLITE_NOMEM
                        : sqlite3_bind_text(query->statement, ++query->bound, text, -1, free);
}

bool query_next(Query *query)
{
    if (query->status == SQLITE_OK || query->status == SQLITE_ROW)
        query->status = sqlite3_step(query->statement);
    query->read = 0;
    return query->status == SQLITE_ROW;
}

int64_t query_int(Query *query)
{
    return sqlite3_column_int64(query->statement, query->read++);
}

const char *query_text(Query *query)
{
    const char *text = (const char *)sqlite3_column_text(query->statement, query->read++);

    return text ? text : "";
}

char *query_text_copy(Query *query)
{
    const char *text = query_text(query);
    char *copy = *text ? strdup(text) : NULL;

    if (*text && !copy)
        query->status = SQLITE_NOMEM;
    return copy;
}

json_t *query_json(Query *query)
{
    const char *text = query_text(query);
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);

    if (*text && !value)
        query->status = SQLITE_CORRUPT;
    return value;
}

bool query_end(Query *query, Problem *problem)
{
    sqlite3_finalize(query->statement);
    return check(query->status, problem);
}

bool query_run(Query *query, Problem *problem)
{
    query_next(query);
    return query_end(query, problem);
}
