/* Connections to PostgreSQL: a few, shared by all threads, and made again after a failure. */
#ifndef SERVER_JOBS_RECORDS_POSTGRES_POOL_H
#define SERVER_JOBS_RECORDS_POSTGRES_POOL_H

#include "server/jobs/patience.h"

#include <libpq-fe.h>

/* No error repeats any part of the URL that could be a password. */
PGconn *postgres_connect(const char *url, Problem *problem);

/* Sets the problem from a result, or with NULL from the connection. Always false. */
bool postgres_fail(const PGconn *connection, const PGresult *result, Problem *problem);

typedef struct Pool Pool;

/* Neither is copied. */
Pool *pool_new(const char *url, Patience *patience);
void pool_free(Pool *pool);

/* Waits while all are in use. After a failure to connect it fails at once, for a pause that
 * doubles each time. */
PGconn *pool_take(Pool *pool, Problem *problem);

/* A connection that is broken, or still in the midst of something, is closed. */
void pool_give_back(Pool *pool, PGconn *connection);

#endif
