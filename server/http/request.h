/* One HTTP request, as a route's handlers see it. Each connection has a thread of its own, so a
 * handler may block. A handler that returns false has set request->problem, which is then the
 * answer. */
#ifndef SERVER_HTTP_REQUEST_H
#define SERVER_HTTP_REQUEST_H

#include "server/jobs/system.h"

#include <microhttpd.h>

#define MEDIA_JSON "application/json"
#define MEDIA_TAR "application/x-tar"
#define MEDIA_MODEL "application/octet-stream"

typedef struct Request Request;

typedef struct {
    const char *method;
    const char *path; /* "{id}" stands for a job's ID */
    bool (*answer)(Request *request);
    bool open; /* to anyone: it shows no job, or has a secret of its own */

    /* For a route with a body. `begin` runs before any of it is read. `end` runs when the request
     * is over, however it went, if `state` was set. */
    bool (*begin)(Request *request);
    bool (*receive)(Request *request, const char *data, size_t size);
    void (*end)(Request *request);
} Route;

struct Request {
    Jobs *jobs;
    const Settings *settings;
    struct MHD_Connection *connection;
    const Route *route; /* NULL if none matched */
    void *state;        /* the route's own */
    JobId job;          /* the one in the path, or the one that it made */
    Hold hold;
    uint64_t declared_size, received_size;
    unsigned status; /* 0 until it is answered */
    bool delivered;  /* once it is over: whether the whole answer went out */
    Problem problem;

    struct {
        const char *name;
        char value[288];
    } headers[12]; /* of the answer */
    size_t header_count;
};

/* NULL where it was not sent. */
const char *request_header(const Request *request, const char *name);

int request_socket(const Request *request);

/* The query as a list of "name=value", as in model/options.h. */
bool request_query(Request *request, json_t *list);

/* Which of `offers`, a list that ends with NULL, the client likes best; by default the first. */
const char *request_choose_type(const Request *request, const char *const *offers);

/* Adds a header to the answer, be that a success or a problem. */
void reply_header(Request *request, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);

/* Each takes over its body; NULL is a failed allocation. */
bool reply(Request *request, unsigned status, const char *type, struct MHD_Response *body);
bool reply_text(Request *request, unsigned status, const char *type, char *text);
bool reply_json(Request *request, unsigned status, json_t *document);

/* 202, with the job and where to follow it. */
bool reply_accepted(Request *request, const Job *job);

bool reply_problem(Request *request);

#endif
