/* One try at a call to a registry, through libcurl. client.c repeats it. */
#ifndef SERVER_REGISTRY_ONE_CALL_H
#define SERVER_REGISTRY_ONE_CALL_H

#include "server/registry/client.h"

typedef struct {
    Client *client;
    const Call *call;
    const char *url;
    const char *payload; /* the JSON body as text */
    int file;
} PreparedCall;

bool attempt_call(const PreparedCall *prepared, Answer *answer, Problem *problem);

#endif
