/* The child's side of the pipe to its parent. Each call ends the process if that has gone. */
#ifndef PIPELINE_RUNNER_REPLY_H
#define PIPELINE_RUNNER_REPLY_H

#include "pipeline/runner/child.h"
#include "support/text.h"

/* Takes over `findings`, an object. */
void reply_with(json_t *findings);
void reply_step(ChildStep step);

/* Sends one printable sentence under `key`, and ends the process. */
_Noreturn void reply_last(const char *key, const char *format, ...) PRINTF_LIKE(2, 3);

/* The keys for it: the result is wrong, or nothing can be said of it. */
#define FAULT "fault"
#define OBSTACLE "obstacle"

#endif
