/* SQL that runs alike on SQLite and PostgreSQL.
 *
 * A script is statements separated by ';', and is one transaction. It is sent whole, so a replica
 * that hangs holds no lock. In it, {name} stands for that member of the values (NULL if there is
 * none; an array or object goes as JSON text), or for one of the words of a Dialect. */
#ifndef SERVER_JOBS_RECORDS_SQL_H
#define SERVER_JOBS_RECORDS_SQL_H

#include "server/jobs/patience.h"

typedef enum {
    SQL_READ,
    SQL_WRITE,  /* a power cut may undo it, but damages nothing */
    SQL_DURABLE /* on disk when the call returns */
} SqlMode;

typedef struct Sql Sql;

/* Each brings an older format up to date, and refuses a newer one. Safe from any thread. */
Sql *sqlite_open(const char *path, Problem *problem);
Sql *postgres_open(const char *url, Problem *problem);
void sql_close(Sql *sql);

/* Takes over `values`, an object. `rows`, unless NULL, gets an array with an object for each row of
 * the last statement. After PROBLEM_UNAVAILABLE it is not known whether the script took effect. */
bool sql_run(Sql *sql, SqlMode mode, const char *script, json_t *values, json_t **rows,
             Problem *problem);

/* The rest is for the two drivers. */

typedef struct {
    char marker;               /* before a parameter's number */
    const char *now;           /* Unix milliseconds, by the database's clock */
    const char *next_sequence; /* above that of every job */
    const char *skip_locked;   /* ends a SELECT that picks rows to update */
    const char *take_turns;    /* a statement: scripts that begin with it run one at a time */
} Dialect;

enum { MAX_STATEMENT = 2048, MAX_PARAMETERS = 32 };

typedef struct {
    char text[MAX_STATEMENT];
    json_t *parameters; /* of integers, strings and nulls */
} Statement;

struct Sql {
    const Dialect *dialect;
    bool (*run)(Sql *sql, SqlMode mode, const Statement *statements, size_t count, json_t *rows,
                Problem *problem);
    void (*close)(Sql *sql);
    Patience patience;
};

bool sql_check_format(uint64_t found, size_t newest, Problem *problem);

#endif
