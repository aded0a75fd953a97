/* The life of one request, in the steps in which libmicrohttpd delivers it. Each step returns
 * false to drop the connection. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include "server/http/request.h"

typedef struct Exchange Exchange;

Exchange *exchange_new(Jobs *jobs, struct MHD_Connection *connection);

/* The headers are in. A refusal is sent at once if a body would follow. */
bool exchange_begin(Exchange *exchange, const char *method, const char *path);

bool exchange_receive(Exchange *exchange, const char *data, size_t size);

/* The body is complete. */
bool exchange_answer(Exchange *exchange);

/* Logs the request and frees it, however it ended. */
void exchange_end(Exchange *exchange, bool delivered);

#endif
