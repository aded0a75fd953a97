#include "server/base/ticker.h"

#include <limits.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct Ticker {
    void (*chore)(void *context);
    void *context;
    int pause_ms;
    int stop_event;
    pthread_t thread;
};

static void *tick(void *argument)
{
    const Ticker *ticker = argument;
    struct pollfd stop = {.fd = ticker->stop_event, .events = POLLIN};

    do
        ticker->chore(ticker->context);
    while (poll(&stop, 1, ticker->pause_ms) <= 0);
    return NULL;
}

Ticker *ticker_start(void (*chore)(void *context), void *context, double pause_seconds,
                     Problem *problem)
{
    Ticker *ticker = malloc(sizeof *ticker);

    if (ticker) {
        *ticker = (Ticker){.chore = chore,
                           .context = context,
                           .pause_ms = (int)fmin(ceil(pause_seconds * 1000), INT_MAX),
                           .stop_event = eventfd(0, EFD_CLOEXEC)};
        if (ticker->stop_event >= 0 && pthread_create(&ticker->thread, NULL, tick, ticker) == 0)
            return ticker;
        close(ticker->stop_event);
        free(ticker);
    }
    problem_set(problem, PROBLEM_INTERNAL_ERROR, "cannot start a thread");
    return NULL;
}

void ticker_stop(Ticker *ticker)
{
    if (!ticker)
        return;
    eventfd_write(ticker->stop_event, 1);
    pthread_join(ticker->thread, NULL);
    close(ticker->stop_event);
    free(ticker);
}
