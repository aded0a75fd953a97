#include "server/base/log.h"

#include "server/base/clock.h"

#include <stdlib.h>

void log_event(LogLevel level, const char *event, json_t *fields)
{
    static const char *const levels[] = {"info", "warning", "error"};
    json_auto_t *entry = json_pack("{ss ss ss}", "time", clock_format(clock_unix_ms()).text,
                                   "level", levels[level], "event", event);

    json_object_update_new(entry, fields);
    char *line = text_from_json(entry, JSON_COMPACT);
    if (line)
        fprintf(stderr, "%s\n", line);
    free(line);
}

void log_problem(const char *event, const Problem *problem)
{
    log_event(LOG_ERROR, event,
              json_pack("{ss ss}", "code", problem_name(problem->code), "detail", problem->detail));
}
