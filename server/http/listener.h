#ifndef SERVER_HTTP_LISTENER_H
#define SERVER_HTTP_LISTENER_H

#include "support/problem.h"

#include <sys/socket.h>

typedef struct {
    char host[80], port[8]; /* numeric */
} Endpoint;

Endpoint endpoint_of(const struct sockaddr *address);

typedef struct {
    int socket;
    char address[96]; /* as in a URL, with the port that the system chose for 0 */
    bool loopback;
} Listener;

/* Listens on "HOST:PORT", "[IPV6]:PORT", or ":PORT" for every IPv4 address. */
bool listener_open(Listener *listener, const char *address, Problem *problem);

#endif
