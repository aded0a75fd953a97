#include "server/jobs/records/postgres_pool.h"

#include "support/clock.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_PAUSE 0.05
#define LONGEST_PAUSE 2.0

enum { POOL_SIZE = 6 };

struct Pool {
    const char *url;
    Patience *patience;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    PGconn *idle[POOL_SIZE];
    size_t idle_count, taken;
    double pause, retry_at;
    Problem failure; /* of the last try to connect */
};

/* libpq quotes what it cannot parse. It also takes the rest of a password that has a bare '@' or
 * '/' for a host, port or database, which its errors then name. */
static bool check_url(const char *url, Problem *problem)
{
    const char *slashes = strstr(url, "://");
    const char *last_at = strrchr(url, '@');
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool ok = options && slashes && (!last_at || strpbrk(slashes + 3, "@/") == last_at);

    PQconninfoFree(options);
    return ok || FAIL(problem, PROBLEM_INVALID_OPTION,
                      "database_url takes a URL such as postgresql://user:password@host/database, "
                      "with any '@', '/' or '%%' inside a part written as %%40, %%2F or %%25");
}

static void ignore_notice(void *context, const char *message)
{
    (void)context, (void)message;
}

PGconn *postgres_connect(const char *url, Problem *problem)
{
    /* Those before dbname are defaults, which the URL may override. With them a host that has gone
     * silent is noticed within 20 s, even by a connection that only listens. */
    const char *const settings[][2] = {
        {"connect_timeout", "5"},
        {"keepalives_idle", "10"},
        {"keepalives_interval", "3"},
        {"tcp_user_timeout", "19000"},
        {"target_session_attrs", "read-write"},
        {"fallback_application_name", "onnxfuse"},
        {"dbname", url},
        {"client_encoding", "UTF8"},
    };
    const char *names[COUNT(settings) + 1] = {0};
    const char *values[COUNT(settings) + 1] = {0};

    if (!check_url(url, problem))
        return NULL;
    for (size_t i = 0; i < COUNT(settings); i++) {
        names[i] = settings[i][0];
        values[i] = settings[i][1];
    }

    /* libpq prints a server's notices, even amid the handshake, and the log is JSON alone. So the
     * connection is only begun, silenced, and then made anew by a call that heeds connect_timeout.
     */
    PGconn *connection = PQconnectStartParams(names, values, true);
    if (PQstatus(connection) != CONNECTION_BAD) {
        PQsetNoticeProcessor(connection, ignore_notice, NULL);
        PQreset(connection);
    }
    if (PQstatus(connection) == CONNECTION_OK)
        return connection;
    postgres_fail(connection, NULL, problem);
    PQfinish(connection);
    return NULL;
}

/* By the class of the SQLSTATE: a lost connection, a standby, a deadlock, a lack of resources, a
 * lock's timeout, or an operator's doing. */
static bool may_pass(const char *state)
{
    static const char *const classes[] = {"08", "25", "40", "53", "55", "57", "58"};

    for (size_t i = 0; i < COUNT(classes); i++)
        if (text_starts_with(state, classes[i]))
            return true;
    return false;
}

bool postgres_fail(const PGconn *connection, const PGresult *result, Problem *problem)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = result ? PQresultErrorMessage(result) : PQerrorMessage(connection);

    return FAIL(problem, !state || may_pass(state) ? PROBLEM_UNAVAILABLE : PROBLEM_IO_ERROR,
                "the database failed: %.*s", (int)strcspn(message, "\n"), message);
}

Pool *pool_new(const char *url, Patience *patience)
{
    Pool *pool = malloc(sizeof *pool);

    if (pool)
        *pool = (Pool){.url = url,
                       .patience = patience,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .returned = PTHREAD_COND_INITIALIZER};
    return pool;
}

void pool_free(Pool *pool)
{
    while (pool && pool->idle_count > 0)
        PQfinish(pool->idle[--pool->idle_count]);
    free(pool);
}

/* A server says nothing to an idle connection but that it is closing. */
static PGconn *take_idle(Pool *pool)
{
    while (pool->idle_count > 0) {
        PGconn *connection = pool->idle[--pool->idle_count];
        if (poll(&(struct pollfd){.fd = PQsocket(connection), .events = POLLIN}, 1, 0) == 0)
            return connection;
        PQfinish(connection);
    }
    return NULL;
}

static PGconn *connect_anew(Pool *pool, Problem *problem)
{
    PGconn *connection = postgres_connect(pool->url, problem);

    pthread_mutex_lock(&pool->lock);
    pool->pause = connection ? 0 : fmin(fmax(2 * pool->pause, FIRST_PAUSE), LONGEST_PAUSE);
    pool->retry_at = clock_seconds() + pool->pause;
    if (!connection)
        pool->failure = *problem;
    pthread_mutex_unlock(&pool->lock);
    return connection;
}

PGconn *pool_take(Pool *pool, Problem *problem)
{
    double began = clock_seconds();

    pthread_mutex_lock(&pool->lock);
    while (pool->taken == POOL_SIZE)
        pthread_cond_wait(&pool->returned, &pool->lock);
    pool->taken++;
    PGconn *connection = take_idle(pool);
    bool too_soon = !connection && clock_seconds() < pool->retry_at;
    if (too_soon)
        *problem = pool->failure;
    pthread_mutex_unlock(&pool->lock);

    if (!connection && !too_soon && patience_lasts(pool->patience, began, problem))
        connection = connect_anew(pool, problem);
    if (!connection) {
        patience_lasts(pool->patience, began, problem); /* a slow failure uses it up */
        pool_give_back(pool, NULL);
    }
    return connection;
}

void pool_give_back(Pool *pool, PGconn *connection)
{
    bool is_idle = PQtransactionStatus(connection) == PQTRANS_IDLE &&
                   PQpipelineStatus(connection) == PQ_PIPELINE_OFF;

    if (!is_idle)
        PQfinish(connection);
    pthread_mutex_lock(&pool->lock);
    if (is_idle)
        pool->idle[pool->idle_count++] = connection;
    pool->taken--;
    pthread_cond_signal(&pool->returned);
    pthread_mutex_unlock(&pool->lock);
}
