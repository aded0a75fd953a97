#include "server/http/routes.h"

#include "server/http/admit.h"

#include <string.h>

#define UPLOAD(start) .begin = (start), .receive = receive_upload, .end = end_upload
#define WEBHOOK .open = true, .begin = begin_webhook, .receive = receive_webhook, .end = end_webhook
#define PAGE .answer = answer_page, .open = true

static const Route routes[] = {
    {"POST", "/optimize", .answer = answer_optimize, UPLOAD(begin_optimize)},
    {"POST", "/jobs", .answer = answer_submit, UPLOAD(begin_submit)},
    {"GET", "/jobs", .answer = answer_job_list},
    {"GET", "/jobs/{id}", .answer = answer_job},
    {"DELETE", "/jobs/{id}", .answer = answer_delete},
    {"GET", "/jobs/{id}/model", .answer = answer_model},
    {"GET", "/jobs/{id}/report", .answer = answer_report},
    {"POST", "/webhooks/mlflow", .answer = answer_webhook, WEBHOOK},
    {"POST", "/webhooks/huggingface", .answer = answer_webhook, WEBHOOK},
    {"GET", "/healthz", .answer = answer_health, .open = true},
    {"GET", "/readyz", .answer = answer_ready, .open = true},
    {"GET", "/metrics", .answer = answer_metrics},
    {"GET", "/rules", .answer = answer_rules},
    {"GET", "/options", .answer = answer_options},
    {"GET", "/openapi.json", .answer = answer_openapi},
    {"GET", "/", PAGE},
    {"GET", "/page.css", PAGE},
    {"GET", "/api.js", PAGE},
    {"GET", "/dom.js", PAGE},
    {"GET", "/folder.js", PAGE},
    {"GET", "/form.js", PAGE},
    {"GET", "/next.js", PAGE},
    {"GET", "/page.js", PAGE},
    {"GET", "/report.js", PAGE},
    {"GET", "/widgets.js", PAGE},
};

/* Any one step matches "{id}"; `id` stays empty where that step is no ID. */
static bool path_matches(const char *pattern, const char *path, JobId *id)
{
    const char *slot = strstr(pattern, "{id}");
    if (!slot)
        return strcmp(pattern, path) == 0;

    size_t before = (size_t)(slot - pattern);
    if (strncmp(pattern, path, before) != 0)
        return false;
    size_t length = strcspn(path + before, "/");
    if (length == 0 || strcmp(slot + strlen("{id}"), path + before + length) != 0)
        return false;
    job_id_parse(path + before, length, id);
    return true;
}

bool routes_admit(Request *request, const char *method, const char *path)
{
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    char allowed[64] = "";
    JobId id = {0};

    for (const Route *route = routes; route < routes + COUNT(routes); route++) {
        if (!path_matches(route->path, path, &id))
            continue;
        if (strcmp(route->method, wanted) == 0)
            request->route = route;
        text_append(allowed, sizeof allowed, "%s%s%s", *allowed ? ", " : "", route->method,
                    strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
    }

    if (!*allowed)
        return FAIL(&request->problem, PROBLEM_NOT_FOUND,
                    "there is no route '%.200s'; /openapi.json lists them", path);
    if (!request->route) {
        reply_header(request, MHD_HTTP_HEADER_ALLOW, "%s", allowed);
        return FAIL(&request->problem, PROBLEM_METHOD_NOT_ALLOWED, "'%.200s' takes %s, not %.20s",
                    path, allowed, method);
    }
    if (!request->route->open && !admit_client(request))
        return false;
    request->job = id;
    return *id.text || !strstr(request->route->path, "{id}") ||
           FAIL(&request->problem, PROBLEM_NOT_FOUND,
                "there is no such job; an ID is %d hexadecimal digits", JOB_ID_LENGTH);
}
