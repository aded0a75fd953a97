#include "server/http/watchdog.h"

#include "server/base/clock.h"
#include "server/base/ticker.h"

#include <linux/tcp.h>
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct Watch {
    Watchdog *watchdog;
    int socket;
    double window_end; /* infinite while paused */
    uint64_t moved;    /* bytes in both directions when the window began */
    LIST_ENTRY(Watch) link;
};

struct Watchdog {
    pthread_mutex_t lock;
    LIST_HEAD(, Watch) watches;
    double window, least_bytes;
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

static void patrol(void *context)
{
    Watchdog *watchdog = context;
    double now = clock_seconds();

    pthread_mutex_lock(&watchdog->lock);
    for (Watch *watch = LIST_FIRST(&watchdog->watches); watch; watch = LIST_NEXT(watch, link)) {
        uint64_t before = watch->moved;
        if (now < watch->window_end)
            continue;
        open_window(watch);
        if ((double)(watch->moved - before) < watchdog->least_bytes) {
            shutdown(watch->socket, SHUT_RDWR); /* its thread wakes up and closes it */
            watch->window_end = INFINITY;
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

Watch *watch_begin(Watchdog *watchdog, int socket)
{
    Watch *watch = malloc(sizeof *watch);
    if (!watch)
        return NULL;

    *watch = (Watch){.watchdog = watchdog, .socket = socket};
    open_window(watch);
    pthread_mutex_lock(&watchdog->lock);
    LIST_INSERT_HEAD(&watchdog->watches, watch, link);
    pthread_mutex_unlock(&watchdog->lock);
    return watch;
}

void watch_end(Watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->watchdog->lock);
    LIST_REMOVE(watch, link);
    pthread_mutex_unlock(&watch->watchdog->lock);
    free(watch);
}

static void set_turn(Watch *watch, bool is_clients)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->watchdog->lock);
    if (is_clients)
        open_window(watch);
    else
        watch->window_end = INFINITY;
    pthread_mutex_unlock(&watch->watchdog->lock);
}

void watch_pause(Watch *watch)
{
    set_turn(watch, false);
}

void watch_restart(Watch *watch)
{
    set_turn(watch, true);
}
