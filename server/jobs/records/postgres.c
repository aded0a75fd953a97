/* The PostgreSQL driver. A script goes as one pipeline: one transaction, and one round trip. */
#include "server/jobs/records/notices.h"
#include "server/jobs/records/postgres_pool.h"
#include "server/jobs/records/sql.h"
#include "support/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define ANSWER_SECONDS 10.0

/* The server must give up before we do: while it waits for a lock, it would not notice that we have
 * hung up, and would keep the connection. */
#define SET_LIMITS \
    "SELECT set_config('lock_timeout', '5s', true), set_config('statement_timeout', '8s', true)"
#define AND_COMMIT_LAZILY ", set_config('synchronous_commit', 'off', true)"

/* Whatever the database's default. A statement that follows a lock must see what the lock's last
 * holder has committed. */
#define BEGIN "BEGIN ISOLATION LEVEL READ COMMITTED"

/* An advisory lock has two keys. The first is "onnx" in ASCII, to keep clear of other programs. */
#define MIGRATION_LOCK "1869508216, 1"
#define ADMISSION_LOCK "1869508216, 2"

enum { BIGINT_OID = 20, INTEGER_OID = 23, TEXT_OID = 25 };

/* Entry N takes format N to format N + 1. A released entry never changes: append another. */
static const char *const migrations[] = {
    "CREATE TABLE jobs ("
    "  sequence BIGSERIAL PRIMARY KEY,"
    "  id TEXT NOT NULL UNIQUE,"
    "  source TEXT NOT NULL,"
    "  options TEXT NOT NULL,"
    "  attached INTEGER NOT NULL,"
    "  lane INTEGER NOT NULL,"
    "  created_at BIGINT NOT NULL,"
    "  state TEXT NOT NULL,"
    "  crashes INTEGER NOT NULL DEFAULT 0,"
    "  owner TEXT NOT NULL DEFAULT '',"
    "  attempt INTEGER NOT NULL DEFAULT 0,"
    "  lease_until BIGINT NOT NULL DEFAULT 0,"
    "  stage TEXT,"
    "  progress INTEGER NOT NULL DEFAULT 0,"
    "  started_at BIGINT NOT NULL DEFAULT 0,"
    "  finished_at BIGINT NOT NULL DEFAULT 0,"
    "  bytes BIGINT NOT NULL DEFAULT 0,"
    "  deleted INTEGER NOT NULL DEFAULT 0,"
    "  pruned INTEGER NOT NULL,"
    "  error_code TEXT, error_detail TEXT,"
    "  summary TEXT, file TEXT, publication TEXT, report TEXT, manifest TEXT);"
    "CREATE INDEX jobs_by_finish ON jobs (finished_at, sequence, bytes);"
    "CREATE INDEX jobs_to_prune ON jobs (sequence)"
    "  WHERE finished_at > 0 AND (pruned = 0 OR deleted = 1);"
    "CREATE TABLE events (name TEXT PRIMARY KEY, job TEXT NOT NULL);"
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);"
    "CREATE TABLE duties (name TEXT PRIMARY KEY, owner TEXT NOT NULL, lease_until BIGINT NOT NULL);"
    "CREATE FUNCTION announce_state() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    "  PERFORM pg_notify('" NOTICE_CHANNEL "', concat_ws(' ', NEW.id, NEW.lane, NEW.state));"
    "  RETURN NULL; END $$;"
    "CREATE TRIGGER announce_state AFTER INSERT OR UPDATE OF state ON jobs FOR EACH ROW"
    "  WHEN (NEW.state NOT IN ('receiving', 'running')) EXECUTE FUNCTION announce_state();",
};

static const Dialect dialect = {
    .marker = '$',
    .now = "CAST(extract(epoch FROM now()) * 1000 AS BIGINT)",
    .next_sequence = "nextval('jobs_sequence_seq')",
    .skip_locked = "FOR UPDATE SKIP LOCKED",
    .take_turns = "SELECT pg_advisory_xact_lock(" ADMISSION_LOCK ")",
};

typedef struct {
    Sql sql;
    Pool *pool;
} Postgres;

static bool send_statement(PGconn *connection, const Statement *statement)
{
    size_t count = json_array_size(statement->parameters);
    Oid types[MAX_PARAMETERS];
    const char *texts[MAX_PARAMETERS];
    ShortText numbers[MAX_PARAMETERS];

    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(statement->parameters, i);
        snprintf(numbers[i].text, sizeof numbers[i].text, "%lld", json_integer_value(value));
        types[i] = json_is_integer(value) ? BIGINT_OID : TEXT_OID;
        texts[i] = json_is_integer(value) ? numbers[i].text : json_string_value(value);
    }
    return PQsendQueryParams(connection, statement->text, (int)count, types, texts, NULL, NULL, 0);
}

static bool send_text(PGconn *connection, const char *text)
{
    return PQsendQueryParams(connection, text, 0, NULL, NULL, NULL, NULL, 0);
}

static bool send_script(PGconn *connection, SqlMode mode, const Statement *statements, size_t count)
{
    const char *set_up = mode == SQL_WRITE ? SET_LIMITS AND_COMMIT_LAZILY : SET_LIMITS;
    bool ok = PQsetnonblocking(connection, true) == 0 && PQenterPipelineMode(connection) &&
              send_text(connection, BEGIN) && send_text(connection, set_up);

    for (size_t i = 0; ok && i < count; i++)
        ok = send_statement(connection, &statements[i]);
    return ok && send_text(connection, "COMMIT") && PQpipelineSync(connection);
}

/* Moves bytes both ways until PQgetResult would not block. */
static bool await_result(PGconn *connection, Patience *patience, double began, Problem *problem)
{
    while (PQisBusy(connection)) {
        int unsent = PQflush(connection);
        struct pollfd socket = {PQsocket(connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};

        if (unsent >= 0 && poll(&socket, 1, (int)(PATIENCE_STEP * 1000)) == 0) {
            if (clock_seconds() > began + ANSWER_SECONDS)
                return FAIL(problem, PROBLEM_UNAVAILABLE, "the database did not answer within %g s",
                            ANSWER_SECONDS);
            if (!patience_lasts(patience, began, problem))
                return false;
        } else if (unsent < 0 || !PQconsumeInput(connection)) {
            return postgres_fail(connection, NULL, problem);
        }
    }
    return PQstatus(connection) == CONNECTION_OK || postgres_fail(connection, NULL, problem);
}

static json_t *read_cell(const PGresult *result, int row, int column)
{
    const char *text = PQgetvalue(result, row, column);
    Oid type = PQftype(result, column);

    if (PQgetisnull(result, row, column))
        return json_null();
    return type == BIGINT_OID || type == INTEGER_OID ? json_integer(strtoll(text, NULL, 10))
                                                     : json_string_nocheck(text);
}

static bool read_rows(const PGresult *result, json_t *rows)
{
    bool ok = json_array_clear(rows) == 0;

    for (int row = 0; ok && row < PQntuples(result); row++) {
        json_t *cells = json_object();
        ok = json_array_append_new(rows, cells) == 0;
        for (int column = 0; ok && column < PQnfields(result); column++)
            ok = json_object_set_new(cells, PQfname(result, column),
                                     read_cell(result, row, column)) == 0;
    }
    return ok;
}

static bool check_result(const PGconn *connection, const PGresult *result, Problem *problem)
{
    ExecStatusType status = PQresultStatus(result);

    return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK ||
           postgres_fail(connection, result, problem);
}

/* `rows` gets those of the last statement before the COMMIT. */
static bool receive_script(PGconn *connection, Patience *patience, json_t *rows, Problem *problem)
{
    double began = clock_seconds();
    bool ok = true;

    for (bool ended = false; ok && !ended;) {
        if (!await_result(connection, patience, began, problem))
            return false;
        PGresult *result = PQgetResult(connection); /* NULL between statements */
        ended = result && PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        if (result && !ended)
            ok = check_result(connection, result, problem) &&
                 (strcmp(PQcmdStatus(result), "COMMIT") == 0 || read_rows(result, rows) ||
                  FAIL_MEMORY(problem));
        PQclear(result);
    }
    return ok && (PQexitPipelineMode(connection) || postgres_fail(connection, NULL, problem));
}

static bool run_script(Sql *sql, SqlMode mode, const Statement *statements, size_t count,
                       json_t *rows, Problem *problem)
{
    Pool *pool = ((Postgres *)sql)->pool;
    PGconn *connection = pool_take(pool, problem);
    if (!connection)
        return false;

    bool ok = send_script(connection, mode, statements, count)
                  ? receive_script(connection, &sql->patience, rows, problem)
                  : postgres_fail(connection, NULL, problem);
    pool_give_back(pool, connection);
    return ok;
}

/* `number`, unless NULL, gets the first cell of the result. */
static bool execute(PGconn *connection, const char *text, uint64_t *number, Problem *problem)
{
    PGresult *result = PQexec(connection, text);
    bool ok = check_result(connection, result, problem);

    if (ok && number)
        text_to_number(PQgetvalue(result, 0, 0), number);
    PQclear(result);
    return ok;
}

/* Of replicas that start together one migrates, and the others then find nothing to do. */
static bool migrate(PGconn *connection, Problem *problem)
{
    uint64_t format = 0;
    bool ok =
        execute(connection,
                BEGIN "; SET LOCAL idle_in_transaction_session_timeout = '10s';"
                      "SELECT pg_advisory_xact_lock(" MIGRATION_LOCK ");"
                      "CREATE TABLE IF NOT EXISTS onnxfuse_formats (format SERIAL PRIMARY KEY);"
                      "SELECT count(*) FROM onnxfuse_formats",
                &format, problem) &&
        sql_check_format(format, COUNT(migrations), problem);

    for (size_t step = format; ok && step < COUNT(migrations); step++)
        ok = execute(connection, migrations[step], NULL, problem) &&
             execute(connection, "INSERT INTO onnxfuse_formats DEFAULT VALUES", NULL, problem);
    return ok && execute(connection, "COMMIT", NULL, problem);
}

static void close_pool(Sql *sql)
{
    pool_free(((Postgres *)sql)->pool);
    free(sql);
}

Sql *postgres_open(const char *url, Problem *problem)
{
    Postgres *postgres = malloc(sizeof *postgres);
    if (!postgres) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *postgres = (Postgres){{&dialect, run_script, .close = close_pool},
                           pool_new(url, &postgres->sql.patience)};
    PGconn *connection = NULL;
    bool ok = (postgres->pool || FAIL_MEMORY(problem)) &&
              (connection = pool_take(postgres->pool, problem)) && migrate(connection, problem);
    if (connection)
        pool_give_back(postgres->pool, connection);
    if (ok)
        return &postgres->sql;
    close_pool(&postgres->sql);
    return NULL;
}
