#ifndef SERVER_HTTP_DOWNLOAD_H
#define SERVER_HTTP_DOWNLOAD_H

#include "server/http/request.h"

/* Fails with the job's own error, or with not_ready, unless the job has succeeded. */
bool require_success(Request *request, const Job *job);

/* Answers with the result of a job that has succeeded, as one model or as a tar. `range` is the
 * Range header to honour, or NULL. The request must hold the job. */
bool reply_result(Request *request, const Job *job, bool as_tar, const char *range);

#endif
