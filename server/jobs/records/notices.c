#include "server/jobs/records/notices.h"

#include "server/base/log.h"
#include "server/jobs/records/postgres_pool.h"
#include "server/jobs/records/script.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { FIRST_PAUSE_MS = 100, LONGEST_PAUSE_MS = 2000, LOOK_MS = 500, LOOKS_TO_WARN = 4 };

struct Notices {
    Records *records;
    NoticeHandler *handle;
    void *context;
    int stop_event;
    pthread_t thread;
};

/* "ID LANE STATE" */
static void pass_on(const Notices *notices, char *payload)
{
    const char *id = strsep(&payload, " ");
    const char *lane_text = strsep(&payload, " ");
    uint64_t lane;
    Notice notice;

    if (payload && job_id_parse(id, strlen(id), &notice.id) && text_to_number(lane_text, &lane) &&
        lane < LANE_COUNT && job_state_parse(payload, &notice.state)) {
        notice.lane = (Lane)lane;
        notices->handle(notices->context, &notice);
    }
}

/* What is known of one connection. It is tested with a notice sent through another. */
typedef struct {
    bool listens, tested, hears;
    int looks; /* since the test */
} Line;

static bool read_news(const Notices *notices, PGconn *connection, Line *line)
{
    if (!PQconsumeInput(connection))
        return false;
    for (PGresult *result; !PQisBusy(connection) && (result = PQgetResult(connection));) {
        PQclear(result);
        line->listens = true;
        notices->handle(notices->context, NULL);
    }
    for (PGnotify *notice; (notice = PQnotifies(connection)); PQfreemem(notice)) {
        line->hears |= line->tested;
        pass_on(notices, notice->extra);
    }
    return true;
}

static void look_unprompted(const Notices *notices, Line *line)
{
    notices->handle(notices->context, NULL);
    if (line->tested && line->looks < LOOKS_TO_WARN && ++line->looks == LOOKS_TO_WARN)
        log_event(LOG_WARNING, "no_notices",
                  json_pack("{ss}", "detail",
                            "LISTEN hears nothing, as behind a pooler in transaction mode, so "
                            "this replica polls the database; session mode spares it that"));
}

/* Until the connection breaks, or it is time to stop. */
static void listen_on(const Notices *notices, PGconn *connection)
{
    struct pollfd events[] = {{.fd = notices->stop_event, .events = POLLIN},
                              {.fd = PQsocket(connection), .events = POLLIN}};
    Line line = {0};

    if (!PQsendQuery(connection, "LISTEN " NOTICE_CHANNEL))
        return;
    while (poll(events, COUNT(events), line.hears ? -1 : LOOK_MS) >= 0 && !events[0].revents) {
        if (!events[1].revents)
            look_unprompted(notices, &line);
        else if (!read_news(notices, connection, &line))
            return;
        if (line.listens && !line.tested)
            line.tested = script_run(notices->records, SQL_WRITE, "NOTIFY " NOTICE_CHANNEL,
                                     json_object(), NULL, &(Problem){0});
    }
}

/* A failure to connect is reported by the health check, which meets it too. */
static void *keep_listening(void *argument)
{
    const Notices *notices = argument;
    struct pollfd stop = {.fd = notices->stop_event, .events = POLLIN};
    int pause = FIRST_PAUSE_MS;

    do {
        PGconn *connection =
            postgres_connect(notices->records->settings->database_url, &(Problem){0});
        pause = connection ? FIRST_PAUSE_MS : (int)fmin(2 * pause, LONGEST_PAUSE_MS);
        if (connection)
            listen_on(notices, connection);
        PQfinish(connection);
    } while (poll(&stop, 1, pause) <= 0);
    return NULL;
}

Notices *notices_start(Records *records, NoticeHandler *handle, void *context, Problem *problem)
{
    Notices *notices = malloc(sizeof *notices);

    if (notices) {
        *notices = (Notices){records, handle, context, .stop_event = eventfd(0, EFD_CLOEXEC)};
        if (notices->stop_event >= 0 &&
            pthread_create(&notices->thread, NULL, keep_listening, notices) == 0)
            return notices;
        close(notices->stop_event);
        free(notices);
    }
    problem_set(problem, PROBLEM_INTERNAL_ERROR, "cannot start a thread");
    return NULL;
}

void notices_stop(Notices *notices)
{
    if (!notices)
        return;
    eventfd_write(notices->stop_event, 1);
    pthread_join(notices->thread, NULL);
    close(notices->stop_event);
    free(notices);
}
