#include "server/base/log.h"

#include "support/clock.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_MS = 200 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t dropped; /* lines, since the last that went out */
static bool in_mid_line;

/* A pipe that polls as writable takes PIPE_BUF bytes without blocking. One that has stalled is not
 * waited for again until it has room. */
static bool put(const char *text)
{
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};

    for (size_t left = strlen(text); left > 0;) {
        ssize_t written = poll(&out, 1, dropped ? 0 : PATIENCE_MS) > 0
                              ? write(STDERR_FILENO, text, left < PIPE_BUF ? left : PIPE_BUF)
                              : -1;
        if (written <= 0)
            return false;
        text += written;
        left -= (size_t)written;
        in_mid_line = text[-1] != '\n';
    }
    return true;
}

static bool put_entry(LogLevel level, const char *event, json_t *fields)
{
    static const char *const levels[] = {"info", "warning", "error"};
    json_auto_t *entry = json_pack("{ss ss ss}", "time", clock_format(clock_unix_ms()).text,
                                   "level", levels[level], "event", event);
    char *line = NULL;

    json_object_update_new(entry, fields);
    char *text = text_from_json(entry, JSON_COMPACT);
    if (text && asprintf(&line, "%s%s\n", in_mid_line ? "\n" : "", text) < 0)
        line = NULL;
    bool ok = line && put(line);
    free(text);
    free(line);
    return ok;
}

void log_event(LogLevel level, const char *event, json_t *fields)
{
    pthread_mutex_lock(&lock);
    if (dropped &&
        put_entry(LOG_WARNING, "log_dropped", json_pack("{sI}", "lines", (json_int_t)dropped)))
        dropped = 0;
    dropped += !put_entry(level, event, fields);
    pthread_mutex_unlock(&lock);
}

void log_problem(const char *event, const Problem *problem)
{
    log_event(LOG_ERROR, event,
              json_pack("{ss ss}", "code", problem_name(problem->code), "detail", problem->detail));
}
