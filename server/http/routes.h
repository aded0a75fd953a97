/* The route table, and the handlers that it names. server/http/openapi.json describes the same. */
#ifndef SERVER_HTTP_ROUTES_H
#define SERVER_HTTP_ROUTES_H

#include "server/http/request.h"

/* Finds the request's route and checks that this client may use it. */
bool routes_admit(Request *request, const char *method, const char *path);

/* upload.c */
bool begin_optimize(Request *request);
bool begin_submit(Request *request);
bool receive_upload(Request *request, const char *data, size_t size);
bool answer_optimize(Request *request);
bool answer_submit(Request *request);
void end_upload(Request *request);

/* job_routes.c */
bool answer_job_list(Request *request);
bool answer_job(Request *request);
bool answer_delete(Request *request);
bool answer_model(Request *request);
bool answer_report(Request *request);

/* webhook.c */
bool begin_webhook(Request *request);
bool receive_webhook(Request *request, const char *data, size_t size);
bool answer_webhook(Request *request);
void end_webhook(Request *request);

/* status_routes.c */
bool answer_health(Request *request);
bool answer_ready(Request *request);
bool answer_metrics(Request *request);
bool answer_rules(Request *request);
bool answer_options(Request *request);
bool answer_openapi(Request *request);

/* ../web/files.c */
bool answer_page(Request *request);

#endif
