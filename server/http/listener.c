#include "server/http/listener.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

Endpoint endpoint_of(const struct sockaddr *address)
{
    Endpoint endpoint = {0};
    socklen_t size =
        address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);

    getnameinfo(address, size, endpoint.host, sizeof endpoint.host, endpoint.port,
                sizeof endpoint.port, NI_NUMERICHOST | NI_NUMERICSERV);
    return endpoint;
}

static bool resolve(const char *address, struct addrinfo **found, Problem *problem)
{
    const char *colon = strrchr(address, ':');
    uint64_t port;

    if (!colon || !text_to_number(colon + 1, &port) || port > UINT16_MAX)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "listen takes HOST:PORT, such as 127.0.0.1:8080 or [::]:8080, not '%s'",
                    address);

    int bracket = *address == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * bracket, address + bracket);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = getaddrinfo(*host ? host : "0.0.0.0", colon + 1, &hints, found);
    return status == 0 || FAIL(problem, PROBLEM_INVALID_OPTION, "cannot listen on '%s': %s",
                               address, gai_strerror(status));
}

static bool bind_to(Listener *listener, const struct addrinfo *target)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;

    listener->socket = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->socket < 0 ||
        setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        /* A client that vanishes while it waits for a job is noticed in the end. */
        setsockopt(listener->socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) != 0 ||
        bind(listener->socket, target->ai_addr, target->ai_addrlen) != 0 ||
        listen(listener->socket, SOMAXCONN) != 0 ||
        getsockname(listener->socket, (struct sockaddr *)&bound, &size) != 0)
        return false;

    Endpoint local = endpoint_of((struct sockaddr *)&bound);
    snprintf(listener->address, sizeof listener->address,
             target->ai_family == AF_INET6 ? "[%s]:%s" : "%s:%s", local.host, local.port);
    listener->loopback = text_starts_with(local.host, "127.") || strcmp(local.host, "::1") == 0;
    return true;
}

bool listener_open(Listener *listener, const char *address, Problem *problem)
{
    struct addrinfo *found;

    listener->socket = -1;
    if (!resolve(address, &found, problem))
        return false;

    bool ok = bind_to(listener, found) || FAIL_ERRNO(problem, "cannot listen on %s", address);
    freeaddrinfo(found);
    if (!ok && listener->socket >= 0) {
        close(listener->socket);
        listener->socket = -1;
    }
    return ok;
}
