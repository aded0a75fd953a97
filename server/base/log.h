/* The daemon's log: one JSON object a line, on standard error. Where nobody reads it, lines are
 * dropped and counted, so that requests go on. */
#ifndef SERVER_BASE_LOG_H
#define SERVER_BASE_LOG_H

#include "support/problem.h"

typedef enum { LOG_INFO, LOG_WARNING, LOG_ERROR } LogLevel;

/* Takes over `fields`, an object or NULL. */
void log_event(LogLevel level, const char *event, json_t *fields);

void log_problem(const char *event, const Problem *problem);

#endif
