#include "server/http/exchange.h"

#include "server/base/log.h"
#include "server/http/listener.h"
#include "server/http/routes.h"
#include "server/jobs/access.h"
#include "support/clock.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* How long a body that was refused is still read and thrown away. A client that sends all before
 * it reads would otherwise see a broken pipe and never the status. */
#define LINGER_SECONDS 5.0

/* Logged, as nginx does, for a request that ended before it had an answer. */
#define STATUS_UNANSWERED 499

struct Exchange {
    Request request;
    char method[16], path[256]; /* for the log; never the query, which may hold a secret */
    double started_at;
    double give_up_at; /* once the body is past max_upload */
    bool failed, refused_early;
};

Exchange *exchange_new(Jobs *jobs, struct MHD_Connection *connection)
{
    Exchange *exchange = calloc(1, sizeof *exchange);

    if (exchange) {
        exchange->request =
            (Request){.jobs = jobs, .settings = jobs->settings, .connection = connection};
        exchange->started_at = clock_seconds();
    }
    return exchange;
}

static bool check_size(Request *request, uint64_t size)
{
    return size <= request->settings->max_upload ||
           FAIL(&request->problem, PROBLEM_UPLOAD_LIMIT,
                "the body is larger than the limit of %s; raise max_upload",
                text_size(request->settings->max_upload).text);
}

static enum MHD_Result compare_framing(void *context, enum MHD_ValueKind kind, const char *name,
                                       const char *value)
{
    Request *request = context;
    bool frames = strcasecmp(name, MHD_HTTP_HEADER_CONTENT_LENGTH) == 0 ||
                  strcasecmp(name, MHD_HTTP_HEADER_TRANSFER_ENCODING) == 0;

    (void)kind;
    if (frames && strcmp(value, request_header(request, name)) != 0)
        problem_set(&request->problem, PROBLEM_BAD_REQUEST,
                    "%s is sent twice, with different values", name);
    return MHD_YES;
}

/* libmicrohttpd would wait forever on a body with another coding, and believes the first of two
 * lengths, where a proxy before it may believe the second. */
static bool check_framing(Request *request, const char *length, const char *coding)
{
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, compare_framing, request);
    if (request->problem.code)
        return false;
    if (coding && (length || strcasecmp(coding, "chunked") != 0))
        return FAIL(&request->problem, PROBLEM_BAD_REQUEST,
                    "send either Content-Length or 'Transfer-Encoding: chunked'");
    return !length || text_to_number(length, &request->declared_size) ||
           FAIL(&request->problem, PROBLEM_BAD_REQUEST, "Content-Length is not a number");
}

static void release_route(Request *request)
{
    if (request->state)
        request->route->end(request);
    request->state = NULL;
}

/* What the route has reserved or written goes at once, not after the rest of the body. */
static void fail(Exchange *exchange)
{
    exchange->failed = true;
    release_route(&exchange->request);
}

bool exchange_begin(Exchange *exchange, const char *method, const char *path)
{
    Request *request = &exchange->request;
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const char *coding = request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);

    text_copy(exchange->method, sizeof exchange->method, method);
    text_copy(exchange->path, sizeof exchange->path, path);
    bool framed = check_framing(request, length, coding);
    if (framed && routes_admit(request, method, path) &&
        check_size(request, request->declared_size) &&
        (!request->route->begin || request->route->begin(request)))
        return true;

    /* An answer at this point closes the connection, so without a body it waits one step. */
    fail(exchange);
    exchange->refused_early = !framed || coding || request->declared_size > 0;
    return !exchange->refused_early || reply_problem(request);
}

/* libmicrohttpd cannot answer in mid-body, so after a failure the rest is thrown away. */
bool exchange_receive(Exchange *exchange, const char *data, size_t size)
{
    Request *request = &exchange->request;

    request->received_size += size;
    if (exchange->give_up_at > 0)
        return clock_seconds() < exchange->give_up_at;
    if (!check_size(request, request->received_size)) {
        exchange->give_up_at = clock_seconds() + LINGER_SECONDS;
        fail(exchange);
    } else if (!exchange->failed && request->route->receive &&
               !request->route->receive(request, data, size)) {
        fail(exchange);
    }
    return true;
}

bool exchange_answer(Exchange *exchange)
{
    Request *request = &exchange->request;

    if (!exchange->failed && request->route->answer(request))
        return true;
    fail(exchange);
    return reply_problem(request);
}

static void log_request(const Exchange *exchange)
{
    const Request *request = &exchange->request;
    const struct sockaddr *client =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    unsigned status = request->status ? request->status : STATUS_UNANSWERED;
    bool is_fault = status >= 500 && status != MHD_HTTP_SERVICE_UNAVAILABLE;
    char status_text[16];

    snprintf(status_text, sizeof status_text, "%u", status);
    metrics_add(request->jobs->metrics, METRIC_REQUESTS, 1,
                request->route ? request->route->path : "other", status_text);
    metrics_add(request->jobs->metrics, METRIC_RECEIVED_BYTES, (double)request->received_size, NULL,
                NULL);
    log_event(
        is_fault ? LOG_ERROR : LOG_INFO, "request",
        json_pack("{so so si sf sI sb ss ss* ss* ss*}", "method", text_to_json(exchange->method),
                  "path", text_to_json(exchange->path), "status", (int)status, "seconds",
                  round((clock_seconds() - exchange->started_at) * 1e4) / 1e4, "received",
                  (json_int_t)request->received_size, "complete", request->delivered, "client",
                  endpoint_of(client).host, "job", *request->job.text ? request->job.text : NULL,
                  "code", exchange->failed ? problem_name(request->problem.code) : NULL, "detail",
                  is_fault ? request->problem.detail : NULL));
}

static void linger(int socket)
{
    struct pollfd readable = {.fd = socket, .events = POLLIN};
    double deadline = clock_seconds() + LINGER_SECONDS;
    char discarded[64 << 10];

    shutdown(socket, SHUT_WR);
    for (double left; (left = deadline - clock_seconds()) > 0;)
        if (poll(&readable, 1, (int)(left * 1000)) <= 0 ||
            recv(socket, discarded, sizeof discarded, MSG_DONTWAIT) <= 0)
            break;
}

void exchange_end(Exchange *exchange, bool delivered)
{
    Request *request = &exchange->request;

    request->delivered = delivered;
    release_route(request);
    jobs_release(request->jobs, &request->hold);
    log_request(exchange);
    if (exchange->refused_early && delivered)
        linger(request_socket(request));
    free(exchange);
}
