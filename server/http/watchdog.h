/* Cuts off slow clients. One rule covers an idle connection, trickled headers, a trickled body and
 * a stalled download: while it is the client's turn, each client_timeout must see min_client_rate.
 * The kernel does the counting, so the rule holds for TLS and sendfile too. */
#ifndef SERVER_HTTP_WATCHDOG_H
#define SERVER_HTTP_WATCHDOG_H

#include "server/metrics.h"
#include "server/settings.h"

typedef struct Watchdog Watchdog;
typedef struct Watch Watch;

Watchdog *watchdog_start(const Settings *settings, Metrics *metrics, Problem *problem);

/* After the last watch has ended. NULL is allowed. */
void watchdog_stop(Watchdog *watchdog);

/* A watch ends before its socket is closed. NULL, for want of memory, is allowed below. */
Watch *watch_begin(Watchdog *watchdog, int socket);
void watch_end(Watch *watch);

/* It is the daemon's turn. */
void watch_pause(Watch *watch);

/* It is the client's turn, with a fresh window. */
void watch_restart(Watch *watch);

#endif
