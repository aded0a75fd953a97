#include "server/http/request.h"

#include "pipeline/options.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_SECONDS 5

const char *request_header(const Request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

int request_socket(const Request *request)
{
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

typedef struct {
    json_t *list;
    Problem *problem;
    bool ok;
} QueryReader;

static enum MHD_Result take_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    QueryReader *reader = context;

    (void)kind;
    value = value ? value : "";
    if (strlen(name) != name_size || strlen(value) != value_size)
        reader->ok = FAIL(reader->problem, PROBLEM_INVALID_OPTION, "the query holds a NUL byte");
    else if (*name || *value)
        reader->ok = options_add(reader->list, name, value, reader->problem);
    return reader->ok ? MHD_YES : MHD_NO;
}

bool request_query(Request *request, json_t *list)
{
    QueryReader reader = {list, &request->problem, true};

    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, take_parameter,
                                &reader);
    return reader.ok;
}

const char *request_choose_type(const Request *request, const char *const *offers)
{
    const char *chosen = offers[0];
    double best = 0;
    char accept[1024];

    text_copy(accept, sizeof accept, request_header(request, MHD_HTTP_HEADER_ACCEPT));
    for (char *rest = accept, *range; (range = strsep(&rest, ","));) {
        const char *weight = strcasestr(range, "q=");
        double quality = weight ? strtod(weight + 2, NULL) : 1;

        range += strspn(range, " \t");
        range[strcspn(range, "; \t")] = '\0';
        for (const char *const *offer = offers; *offer && quality > best; offer++) {
            bool any = strcmp(range, "*/*") == 0;
            if (any || strcasecmp(range, *offer) == 0) {
                chosen = *offer;
                best = any ? quality * 0.9999 : quality; /* a named type wins a tie */
                break;
            }
        }
    }
    return chosen;
}

void reply_header(Request *request, const char *name, const char *format, ...)
{
    if (request->header_count == COUNT(request->headers))
        return;

    va_list arguments;
    va_start(arguments, format);
    request->headers[request->header_count].name = name;
    vsnprintf(request->headers[request->header_count++].value, sizeof request->headers[0].value,
              format, arguments);
    va_end(arguments);
}

bool reply(Request *request, unsigned status, const char *type, struct MHD_Response *body)
{
    if (!body)
        return FAIL_MEMORY(&request->problem);

    if (type)
        MHD_add_response_header(body, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    MHD_add_response_header(body, "X-Content-Type-Options", "nosniff");
    for (size_t i = 0; i < request->header_count; i++)
        MHD_add_response_header(body, request->headers[i].name, request->headers[i].value);
    bool queued = MHD_queue_response(request->connection, status, body) == MHD_YES;
    MHD_destroy_response(body);
    request->status = queued ? status : 0;
    return queued || FAIL(&request->problem, PROBLEM_DRAINING, "the connection is closing");
}

bool reply_text(Request *request, unsigned status, const char *type, char *text)
{
    struct MHD_Response *body =
        text ? MHD_create_response_from_buffer_with_free_callback(strlen(text), text, free) : NULL;

    if (!body)
        free(text);
    return reply(request, status, type, body);
}

static bool reply_document(Request *request, unsigned status, const char *type, json_t *document)
{
    char *text = text_from_json(document, JSON_INDENT(2));
    char *line = NULL;

    if (text && asprintf(&line, "%s\n", text) < 0)
        line = NULL;
    free(text);
    json_decref(document);
    return reply_text(request, status, type, line);
}

bool reply_json(Request *request, unsigned status, json_t *document)
{
    return reply_document(request, status, MEDIA_JSON, document);
}

bool reply_accepted(Request *request, const Job *job)
{
    reply_header(request, MHD_HTTP_HEADER_LOCATION, "/jobs/%s", job->id.text);
    return reply_json(request, MHD_HTTP_ACCEPTED, job_to_json(job, request->settings));
}

bool reply_problem(Request *request)
{
    ProblemCode code = request->problem.code;
    json_t *document = problem_to_json(&request->problem);

    if (*request->job.text && code != PROBLEM_NOT_FOUND)
        json_object_set_new(document, "instance", json_sprintf("/jobs/%s", request->job.text));
    if (code == PROBLEM_QUEUE_FULL || code == PROBLEM_DRAINING || code == PROBLEM_UNAVAILABLE)
        reply_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "%d", RETRY_SECONDS);
    return reply_document(request, problem_status(code), "application/problem+json", document);
}
