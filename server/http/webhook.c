/* POST /webhooks/NAME: checks an event, stores its job, and answers without calling anyone. */
#include "pipeline/options.h"
#include "server/http/routes.h"
#include "server/jobs/events.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_EVENT = 1 << 20 };

typedef struct {
    const Registry *registry;
    size_t size;
    char body[MAX_EVENT]; /* untouched pages cost nothing */
} Webhook;

static const char *header_of(const void *request, const char *name)
{
    return request_header(request, name);
}

static bool authenticate(Request *request, const Registry *registry, const Webhook *received)
{
    Delivery delivery = {
        .header = header_of,
        .context = request,
        .secret = MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, "secret"),
        .body = received ? received->body : NULL,
        .size = received ? received->size : 0,
    };

    return registry->authenticate(request->settings, &delivery, &request->problem);
}

static bool check_size(Request *request, uint64_t size)
{
    return size <= MAX_EVENT || FAIL(&request->problem, PROBLEM_UPLOAD_LIMIT,
                                     "an event may have %s", text_size(MAX_EVENT).text);
}

bool begin_webhook(Request *request)
{
    const char *name = path_name(request->route->path);
    const Registry *registry = registry_find(request->settings, name, &(Client){0});

    if (!registry)
        return FAIL(&request->problem, PROBLEM_NOT_FOUND,
                    "this registry is not set up; set %s_url and %s_webhook_secret", name, name);
    if (!authenticate(request, registry, NULL) || !check_size(request, request->declared_size))
        return false;

    Webhook *webhook = request->state = malloc(sizeof *webhook);
    if (!webhook)
        return FAIL_MEMORY(&request->problem);
    webhook->registry = registry;
    webhook->size = 0;
    return true;
}

bool receive_webhook(Request *request, const char *data, size_t size)
{
    Webhook *webhook = request->state;

    if (!check_size(request, webhook->size + size))
        return false;
    memcpy(webhook->body + webhook->size, data, size);
    webhook->size += size;
    return true;
}

void end_webhook(Request *request)
{
    free(request->state);
}

static bool read_options(Request *request, json_t *options)
{
    if (!request_query(request, options))
        return false;
    for (size_t i = json_array_size(options); i-- > 0;)
        if (text_starts_with(json_string_value(json_array_get(options, i)), "secret="))
            json_array_remove(options, i);
    return options_check(options, &request->problem);
}

static bool reply_no_job(Request *request, const Registry *registry, const char *outcome,
                         const char *detail)
{
    metrics_add(request->jobs->metrics, METRIC_EVENTS, 1, registry->name, outcome);
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{ss ss ss*}", "outcome", outcome, "detail", detail, "job",
                                *request->job.text ? request->job.text : NULL));
}

static bool submit_event(Request *request, const Registry *registry, const Event *event,
                         json_t *options)
{
    JobId earlier;
    Job job;
    bool ok = events_submit(request->jobs, event, options, &job, &earlier, &request->problem);

    if (ok && *earlier.text) {
        request->job = earlier;
        ok = reply_no_job(request, registry, "duplicate", "the event already has a job");
    } else if (ok) {
        request->job = job.id;
        metrics_add(request->jobs->metrics, METRIC_EVENTS, 1, registry->name, "accepted");
        ok = reply_accepted(request, &job);
    }
    job_clear(&job);
    return ok;
}

bool answer_webhook(Request *request)
{
    const Webhook *webhook = request->state;
    const Registry *registry = webhook->registry;
    json_auto_t *options = json_array();
    Event event;

    if (!authenticate(request, registry, webhook) || !read_options(request, options))
        return false;

    json_auto_t *payload = json_loadb(webhook->body, webhook->size, 0, NULL);
    if (!json_is_object(payload))
        return FAIL(&request->problem, PROBLEM_BAD_REQUEST, "the event is not a JSON object");
    if (!registry->read_event(request->settings, payload, &event, &request->problem))
        return false;
    events_remember_options(request->jobs, registry, options);
    return event.ignored ? reply_no_job(request, registry, "ignored", event.ignored)
                         : submit_event(request, registry, &event, options);
}
