/* The SQLite driver. Reading has a connection of its own, so that it goes on while a write waits
 * for the disk or for another program's lock. */
#include "server/jobs/records/sql.h"
#include "support/clock.h"

#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

#define BUSY_SECONDS 3.0 /* a backup may hold the file for a moment */

/* Entry N takes format N to format N + 1. A released entry never changes: append another, here and
 * in postgres.c. row.h says what the columns mean. */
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

    "ALTER TABLE jobs ADD lane INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD owner TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE jobs ADD attempt INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD lease_until INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD stage TEXT;"
    "ALTER TABLE jobs ADD progress INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD deleted INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD pruned INTEGER NOT NULL DEFAULT 1;"
    "ALTER TABLE jobs ADD manifest TEXT;"
    "UPDATE jobs SET pruned = 0, lane = source <> '{\"type\":\"upload\"}' WHERE finished_at = 0;"
    "UPDATE jobs SET file = replace(file, '%', '%25') WHERE instr(file, '%');"
    "CREATE INDEX jobs_to_prune ON jobs (sequence)"
    "  WHERE finished_at > 0 AND (pruned = 0 OR deleted = 1);",
};

static const Dialect dialect = {
    .marker = '?',
    .now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    .next_sequence = "(SELECT coalesce(max(sequence), 0) + 1 FROM jobs)",
    .skip_locked = "", /* there is one writer at a time */
    .take_turns = "SELECT 1",
};

typedef struct {
    pthread_mutex_t lock;
    sqlite3 *handle;
    SqlMode mode; /* of its last write */
} Connection;

typedef struct {
    Sql sql;
    Connection reader, writer;
} Sqlite;

static bool check(sqlite3 *handle, int status, Problem *problem)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    if (status == SQLITE_BUSY)
        return FAIL(problem, PROBLEM_UNAVAILABLE, "another program has locked the job database");
    if (status == SQLITE_FULL || sqlite3_system_errno(handle) == ENOSPC)
        return FAIL(problem, PROBLEM_DISK_FULL, "the job database failed: the disk is full");
    return FAIL(problem, PROBLEM_IO_ERROR, "the job database failed: %s", sqlite3_errmsg(handle));
}

static bool execute(sqlite3 *handle, const char *text, Problem *problem)
{
    return check(handle, sqlite3_exec(handle, text, NULL, NULL, NULL), problem);
}

static int bind_all(sqlite3_stmt *prepared, const json_t *parameters)
{
    int status = SQLITE_OK;

    for (int i = 0; status == SQLITE_OK && i < (int)json_array_size(parameters); i++) {
        const json_t *value = json_array_get(parameters, (size_t)i);
        status = json_is_integer(value)
                     ? sqlite3_bind_int64(prepared, i + 1, json_integer_value(value))
                     : sqlite3_bind_text(prepared, i + 1, json_string_value(value), -1, NULL);
    }
    return status;
}

static json_t *read_cell(sqlite3_stmt *prepared, int column)
{
    switch (sqlite3_column_type(prepared, column)) {
    case SQLITE_NULL: return json_null();
    case SQLITE_INTEGER: return json_integer(sqlite3_column_int64(prepared, column));
    default: return json_string_nocheck((const char *)sqlite3_column_text(prepared, column));
    }
}

static bool read_row(sqlite3_stmt *prepared, json_t *rows)
{
    json_t *row = json_object();
    bool ok = json_array_append_new(rows, row) == 0;

    for (int column = 0; ok && column < sqlite3_column_count(prepared); column++)
        ok = json_object_set_new(row, sqlite3_column_name(prepared, column),
                                 read_cell(prepared, column)) == 0;
    return ok;
}

/* Parsing would cost more than running. The texts are the program's own, and so few. */
static bool prepare(Connection *connection, const char *text, sqlite3_stmt **prepared,
                    Problem *problem)
{
    *prepared = sqlite3_next_stmt(connection->handle, NULL);
    while (*prepared && strcmp(sqlite3_sql(*prepared), text) != 0)
        *prepared = sqlite3_next_stmt(connection->handle, *prepared);
    return *prepared || check(connection->handle,
                              sqlite3_prepare_v3(connection->handle, text, -1,
                                                 SQLITE_PREPARE_PERSISTENT, prepared, NULL),
                              problem);
}

/* `parameters` and `rows` may be NULL. */
static bool run(Connection *connection, const char *text, const json_t *parameters, json_t *rows,
                Problem *problem)
{
    sqlite3 *handle = connection->handle;
    sqlite3_stmt *prepared;

    if (!prepare(connection, text, &prepared, problem))
        return false;
    bool ok = check(handle, bind_all(prepared, parameters), problem);
    json_array_clear(rows);
    for (int status; ok && (status = sqlite3_step(prepared)) != SQLITE_DONE;)
        ok = check(handle, status, problem) && (read_row(prepared, rows) || FAIL_MEMORY(problem));
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
    return ok;
}

static bool begin(Connection *connection, SqlMode mode, Problem *problem)
{
    if (mode == SQL_READ)
        return run(connection, "BEGIN", NULL, NULL, problem);
    if (mode != connection->mode &&
        !execute(connection->handle,
                 mode == SQL_DURABLE ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL",
                 problem))
        return false;
    connection->mode = mode;
    return run(connection, "BEGIN IMMEDIATE", NULL, NULL, problem);
}

static bool run_script(Sql *sql, SqlMode mode, const Statement *statements, size_t count,
                       json_t *rows, Problem *problem)
{
    Sqlite *sqlite = (Sqlite *)sql;
    Connection *connection = mode == SQL_READ ? &sqlite->reader : &sqlite->writer;
    double deadline = clock_seconds() + BUSY_SECONDS; /* so that threads do not wait in series */

    pthread_mutex_lock(&connection->lock);
    sqlite3_busy_timeout(connection->handle, (int)((deadline - clock_seconds()) * 1000));
    bool ok = begin(connection, mode, problem);
    for (size_t i = 0; ok && i < count; i++)
        ok = run(connection, statements[i].text, statements[i].parameters, rows, problem);
    ok = ok && run(connection, "COMMIT", NULL, NULL, problem);
    if (!ok)
        execute(connection->handle, "ROLLBACK", &(Problem){0});
    pthread_mutex_unlock(&connection->lock);
    return ok;
}

static bool migrate(Connection *connection, Problem *problem)
{
    sqlite3 *handle = connection->handle;
    json_auto_t *rows = json_array();

    if (!run(connection, "PRAGMA user_version", NULL, rows, problem))
        return false;
    size_t format =
        (size_t)json_integer_value(json_object_get(json_array_get(rows, 0), "user_version"));
    bool ok = sql_check_format(format, COUNT(migrations), problem);
    for (size_t step = format; ok && step < COUNT(migrations); step++) {
        char commit[64];
        snprintf(commit, sizeof commit, "PRAGMA user_version = %zu; COMMIT", step + 1);
        ok = execute(handle, "BEGIN", problem) && execute(handle, migrations[step], problem) &&
             execute(handle, commit, problem);
    }
    return ok;
}

static bool open_connection(Connection *connection, const char *path, Problem *problem)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    int status = sqlite3_open_v2(path, &connection->handle, flags, NULL);

    return check(connection->handle, status, problem) &&
           sqlite3_busy_timeout(connection->handle, (int)(BUSY_SECONDS * 1000)) == SQLITE_OK &&
           execute(connection->handle, "PRAGMA temp_store = MEMORY", problem);
}

static void close_connection(Connection *connection)
{
    sqlite3 *handle = connection->handle;

    for (sqlite3_stmt *prepared; handle && (prepared = sqlite3_next_stmt(handle, NULL));)
        sqlite3_finalize(prepared);
    sqlite3_close(handle);
}

static void close_both(Sql *sql)
{
    Sqlite *sqlite = (Sqlite *)sql;

    close_connection(&sqlite->reader);
    close_connection(&sqlite->writer);
    free(sqlite);
}

Sql *sqlite_open(const char *path, Problem *problem)
{
    Sqlite *sqlite = malloc(sizeof *sqlite);
    if (!sqlite) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *sqlite = (Sqlite){.sql = {&dialect, run_script, close_both},
                       .reader.lock = PTHREAD_MUTEX_INITIALIZER,
                       .writer.lock = PTHREAD_MUTEX_INITIALIZER};
    if (open_connection(&sqlite->writer, path, problem) && migrate(&sqlite->writer, problem) &&
        execute(sqlite->writer.handle, "PRAGMA journal_mode = WAL", problem) &&
        open_connection(&sqlite->reader, path, problem))
        return &sqlite->sql;
    close_both(&sqlite->sql);
    problem_prefix(problem, path);
    return NULL;
}
