/* The routes that describe the daemon itself. */
#include "server/base/embed.h"
#include "server/http/routes.h"
#include "server/jobs/workers.h"

#include <stdlib.h>
#include <string.h>

EMBED_TEXT(openapi_document, "server/http/openapi.json");

bool answer_health(Request *request)
{
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{ss ss}", "status", "ok", "version", ONNXFUSE_VERSION));
}

bool answer_ready(Request *request)
{
    if (queue_status(request->jobs->queue).draining)
        return FAIL(&request->problem, PROBLEM_DRAINING, "the daemon is shutting down");
    return answer_health(request);
}

bool answer_metrics(Request *request)
{
    QueueStatus queue = queue_status(request->jobs->queue);
    uint64_t stored;
    char *text = NULL;
    size_t size;

    if (!store_total_bytes(request->jobs->store, &stored, &request->problem))
        return false;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return FAIL_MEMORY(&request->problem);

    const struct {
        const char *name, *help;
        uint64_t value;
    } gauges[] = {
        {"onnxfuse_jobs_uploading", "Uploads in progress.", queue.uploading},
        {"onnxfuse_jobs_queued", "Jobs that wait for a worker.", queue.waiting},
        {"onnxfuse_jobs_running", "Jobs that run.", queue.running},
        {"onnxfuse_queue_limit", "The setting max_queue.", request->settings->max_queue},
        {"onnxfuse_workers", "Threads that run uploads.", workers_count(request->settings)},
        {"onnxfuse_stored_bytes", "Disk space that finished jobs take.", stored},
    };
    for (size_t i = 0; i < COUNT(gauges); i++)
        metrics_print_gauge(stream, gauges[i].name, gauges[i].help, (double)gauges[i].value);
    metrics_print(request->jobs->metrics, stream);
    fclose(stream);
    return reply_text(request, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text);
}

bool answer_rules(Request *request)
{
    return reply_text(request, MHD_HTTP_OK, MEDIA_JSON, onnxfuse_rules_json());
}

bool answer_openapi(Request *request)
{
    return reply_text(request, MHD_HTTP_OK, MEDIA_JSON, strdup(openapi_document));
}
