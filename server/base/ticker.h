/* A thread that does a chore at once, and then again after each pause. */
#ifndef SERVER_BASE_TICKER_H
#define SERVER_BASE_TICKER_H

#include "support/problem.h"

typedef struct Ticker Ticker;

Ticker *ticker_start(void (*chore)(void *context), void *context, double pause_seconds,
                     Problem *problem);

/* Waits for a chore in progress. NULL is allowed. */
void ticker_stop(Ticker *ticker);

#endif
