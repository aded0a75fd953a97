#include "server/http/watchdog.h"

#include "server/base/ticker.h"
#include "support/clock.h"

#include <linux/tcp.h>
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct Watch {
    Watchdog *watchdog;
    int socket;
    Endpoint client;
    double idle_since; /* infinite during a request */
    bool cut;
    double window_end; /* infinite while paused */
    uint64_t moved;    /* bytes in both directions when the window began */
    LIST_ENTRY(Watch) link;
};

struct Watchdog {
    pthread_mutex_t lock;
    LIST_HEAD(, Watch) watches;
    double window, least_bytes;
    uint64_t open, max_open; /* connections that have not been cut */
    Metrics *metrics;
    Ticker *ticker;
};

static uint64_t bytes_moved(int socket)
{
    struct tcp_info info = {0};

    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_received + info.tcpi_bytes_acked;
}

static void open_window(Watch *watch)
{
    watch->window_end = clock_seconds() + watch->watchdog->window;
    watch->moved = bytes_moved(watch->socket);
}

static void cut(Watch *watch)
{
    shutdown(watch->socket, SHUT_RDWR); /* its thread wakes up and closes it */
    watch->watchdog->open--;
    watch->cut = true;
}

static void patrol(void *context)
{
    Watchdog *watchdog = context;
    double now = clock_seconds();

    pthread_mutex_lock(&watchdog->lock);
    for (Watch *watch = LIST_FIRST(&watchdog->watches); watch; watch = LIST_NEXT(watch, link)) {
        uint64_t before = watch->moved;
        if (watch->cut || now < watch->window_end)
            continue;
        open_window(watch);
        if ((double)(watch->moved - before) < watchdog->least_bytes) {
            cut(watch);
            metrics_add(watchdog->metrics, METRIC_SLOW_CLIENTS, 1, NULL, NULL);
        }
    }
    pthread_mutex_unlock(&watchdog->lock);
}

Watchdog *watchdog_start(const Settings *settings, Metrics *metrics, Problem *problem)
{
    Watchdog *watchdog = calloc(1, sizeof *watchdog);
    if (!watchdog) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    pthread_mutex_init(&watchdog->lock, NULL);
    LIST_INIT(&watchdog->watches);
    watchdog->window = settings->client_timeout > 0 ? settings->client_timeout : INFINITY;
    watchdog->least_bytes = fmax(1, (double)settings->min_client_rate * settings->client_timeout);
    watchdog->max_open = settings->max_connections;
    watchdog->metrics = metrics;
    watchdog->ticker = ticker_start(patrol, watchdog, fmin(watchdog->window / 4, 1), problem);
    if (watchdog->ticker)
        return watchdog;
    watchdog_stop(watchdog);
    return NULL;
}

void watchdog_stop(Watchdog *watchdog)
{
    if (!watchdog)
        return;
    ticker_stop(watchdog->ticker);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

/* Past the limit, the connection that has been idle the longest gives way. Where all are busy the
 * newcomer does, unless it is its client's only one: so a probe gets past another's flood. */
static void make_room(Watchdog *watchdog, Watch *newcomer)
{
    Watch *idlest = NULL;
    bool is_only = true;

    for (Watch *watch = LIST_FIRST(&watchdog->watches); watch; watch = LIST_NEXT(watch, link)) {
        if (watch->cut || watch == newcomer)
            continue;
        is_only &= strcmp(watch->client.host, newcomer->client.host) != 0;
        if (watch->idle_since < (idlest ? idlest->idle_since : INFINITY))
            idlest = watch;
    }
    if (idlest || !is_only)
        cut(idlest ? idlest : newcomer);
}

Watch *watch_begin(Watchdog *watchdog, int socket, Endpoint client)
{
    Watch *watch = malloc(sizeof *watch);
    if (!watch)
        return NULL;

    *watch = (Watch){
        .watchdog = watchdog, .socket = socket, .client = client, .idle_since = clock_seconds()};
    open_window(watch);
    pthread_mutex_lock(&watchdog->lock);
    LIST_INSERT_HEAD(&watchdog->watches, watch, link);
    if (++watchdog->open > watchdog->max_open)
        make_room(watchdog, watch);
    pthread_mutex_unlock(&watchdog->lock);
    return watch;
}

void watch_end(Watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->watchdog->lock);
    LIST_REMOVE(watch, link);
    watch->watchdog->open -= !watch->cut;
    pthread_mutex_unlock(&watch->watchdog->lock);
    free(watch);
}

void watch_turn(Watch *watch, Turn turn)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->watchdog->lock);
    if (turn == TURN_DAEMON)
        watch->window_end = INFINITY;
    else
        open_window(watch);
    watch->idle_since = turn == TURN_IDLE ? clock_seconds() : INFINITY;
    pthread_mutex_unlock(&watch->watchdog->lock);
}
