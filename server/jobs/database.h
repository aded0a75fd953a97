/* The SQLite file under the store: its format, and statements that remember their first error. */
#ifndef SERVER_JOBS_DATABASE_H
#define SERVER_JOBS_DATABASE_H

#include "server/base/problem.h"

#include <sqlite3.h>

sqlite3 *database_open(const char *path, Problem *problem);

/* Runs statements that have no parameters and no results. */
bool database_run(sqlite3 *database, const char *sql, Problem *problem);

/* After an error every call does nothing, and query_end reports it. */
typedef struct {
    sqlite3_stmt *statement;
    int status;
    int bound, read; /* parameters and columns are taken in order */
} Query;

Query query_begin(sqlite3 *database, const char *sql);
void query_bind_int(Query *query, int64_t value);
void query_bind_text(Query *query, const char *text); /* not copied; may be NULL */
void query_bind_json(Query *query, const json_t *value);

/* Steps, and is true while that gives a row. */
bool query_next(Query *query);
int64_t query_int(Query *query);
const char *query_text(Query *query); /* "" for NULL; valid until the next step */
char *query_text_copy(Query *query);  /* NULL for NULL */
json_t *query_json(Query *query);

bool query_end(Query *query, Problem *problem);

/* Steps once and ends: for a statement without results. */
bool query_run(Query *query, Problem *problem);

#endif
