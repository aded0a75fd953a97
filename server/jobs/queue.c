#include "server/jobs/queue.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef enum { RESERVED, WAITING, RUNNING, PHASE_COUNT } Phase;

struct Ticket {
    Queue *queue;
    JobId id;
    Lane lane;
    Phase phase;
    bool attached;
    bool suspect; /* it ran when the daemon died; it now runs alone, so no other takes the blame */
    _Atomic Stop stop;
    ShortText stage;
    double progress;
    TAILQ_ENTRY(Ticket) link;
};

struct Queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, Ticket) tickets;
    LIST_HEAD(, Hold) holds;
    size_t counts[LANE_COUNT][PHASE_COUNT];
    bool suspect_runs[LANE_COUNT];
    uint64_t lane_limit;
    bool draining, stopped;
};

Queue *queue_new(uint64_t lane_limit)
{
    Queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;

    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    TAILQ_INIT(&queue->tickets);
    LIST_INIT(&queue->holds);
    queue->lane_limit = lane_limit;
    return queue;
}

void queue_free(Queue *queue)
{
    if (!queue)
        return;
    for (Ticket *ticket = TAILQ_FIRST(&queue->tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        free(ticket);
    }
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static bool same_job(JobId a, JobId b)
{
    return strcmp(a.text, b.text) == 0;
}

static Ticket *find_ticket(const Queue *queue, JobId id)
{
    Ticket *ticket = TAILQ_FIRST(&queue->tickets);

    while (ticket && !same_job(ticket->id, id))
        ticket = TAILQ_NEXT(ticket, link);
    return ticket;
}

static void set_phase(Queue *queue, Ticket *ticket, Phase phase)
{
    queue->counts[ticket->lane][ticket->phase]--;
    queue->counts[ticket->lane][phase]++;
    ticket->phase = phase;
}

static bool has_room(const Queue *queue, Lane lane, Problem *problem)
{
    size_t ahead = queue->counts[lane][RESERVED] + queue->counts[lane][WAITING];

    if (queue->draining)
        return FAIL(problem, PROBLEM_DRAINING, "the daemon is shutting down; try again shortly");
    return ahead < queue->lane_limit ||
           FAIL(problem, PROBLEM_QUEUE_FULL,
                "the queue holds its limit of %zu jobs; try again shortly, or raise max_queue",
                ahead);
}

Ticket *queue_reserve(Queue *queue, const Job *job, Problem *problem)
{
    Lane lane = job_is_upload(job) ? LANE_UPLOADS : LANE_REGISTRIES;
    Ticket *ticket = NULL;

    pthread_mutex_lock(&queue->lock);
    if ((job->sequence || has_room(queue, lane, problem)) &&
        ((ticket = malloc(sizeof *ticket)) || FAIL_MEMORY(problem))) {
        *ticket = (Ticket){.queue = queue,
                           .id = job->id,
                           .lane = lane,
                           .attached = job->attached,
                           .suspect = job->crashes > 0};
        queue->counts[lane][RESERVED]++;
        TAILQ_INSERT_TAIL(&queue->tickets, ticket, link);
    }
    pthread_mutex_unlock(&queue->lock);
    return ticket;
}

void queue_enter(Queue *queue, Ticket *ticket)
{
    pthread_mutex_lock(&queue->lock);
    TAILQ_REMOVE(&queue->tickets, ticket, link);
    TAILQ_INSERT_TAIL(&queue->tickets, ticket, link);
    set_phase(queue, ticket, WAITING);
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

static bool is_due(const Queue *queue, const Ticket *ticket)
{
    return ticket->phase == WAITING && (!queue->draining || ticket->attached);
}

static Ticket *next_to_run(const Queue *queue, Lane lane)
{
    Ticket *first = TAILQ_FIRST(&queue->tickets);

    while (first && !(first->lane == lane && is_due(queue, first)))
        first = TAILQ_NEXT(first, link);
    if (!first || queue->suspect_runs[lane] || (first->suspect && queue->counts[lane][RUNNING]))
        return NULL;
    return first;
}

Ticket *queue_take(Queue *queue, Lane lane)
{
    Ticket *ticket = NULL;

    pthread_mutex_lock(&queue->lock);
    while (!queue->stopped && !(ticket = next_to_run(queue, lane)))
        pthread_cond_wait(&queue->changed, &queue->lock);
    if (ticket) {
        set_phase(queue, ticket, RUNNING);
        queue->suspect_runs[lane] = ticket->suspect;
    }
    pthread_mutex_unlock(&queue->lock);
    return ticket;
}

/* Those of one job, or with NULL all. */
static void wake_waiters(const Queue *queue, const JobId *id)
{
    for (const Hold *hold = LIST_FIRST(&queue->holds); hold; hold = LIST_NEXT(hold, link))
        if (hold->wake >= 0 && (!id || same_job(hold->id, *id)))
            eventfd_write(hold->wake, 1);
}

Stop queue_leave(Queue *queue, Ticket *ticket)
{
    pthread_mutex_lock(&queue->lock);
    Stop stop = ticket->stop;
    if (ticket->phase == RUNNING)
        queue->suspect_runs[ticket->lane] = false;
    queue->counts[ticket->lane][ticket->phase]--;
    TAILQ_REMOVE(&queue->tickets, ticket, link);
    wake_waiters(queue, &ticket->id);
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    free(ticket);
    return stop;
}

static void ask_to_stop(Ticket *ticket, Stop reason)
{
    if (reason > ticket->stop)
        ticket->stop = reason;
}

bool queue_interrupt(Queue *queue, JobId id, Stop reason, Ticket **claimed)
{
    pthread_mutex_lock(&queue->lock);
    Ticket *ticket = find_ticket(queue, id);
    *claimed = ticket && ticket->phase == WAITING ? ticket : NULL;
    if (ticket)
        ask_to_stop(ticket, reason);
    if (*claimed)
        set_phase(queue, ticket, RESERVED);
    pthread_mutex_unlock(&queue->lock);
    return ticket != NULL;
}

JobId ticket_job(const Ticket *ticket)
{
    return ticket->id;
}

Stop ticket_stop(const Ticket *ticket)
{
    return ticket->stop;
}

bool ticket_report(void *context, const char *stage, double progress)
{
    Ticket *ticket = context;

    pthread_mutex_lock(&ticket->queue->lock);
    text_copy(ticket->stage.text, sizeof ticket->stage.text, stage);
    ticket->progress = fmax(ticket->progress, progress);
    pthread_mutex_unlock(&ticket->queue->lock);
    return ticket->stop == STOP_NONE;
}

void queue_peek(Queue *queue, Job *job)
{
    pthread_mutex_lock(&queue->lock);
    const Ticket *ticket = job->state == JOB_RUNNING ? find_ticket(queue, job->id) : NULL;
    if (ticket) {
        job->stage = ticket->stage;
        job->progress = ticket->progress;
    }
    pthread_mutex_unlock(&queue->lock);
}

void queue_hold(Queue *queue, Hold *hold, JobId id)
{
    *hold = (Hold){.id = id, .wake = -1};
    pthread_mutex_lock(&queue->lock);
    LIST_INSERT_HEAD(&queue->holds, hold, link);
    pthread_mutex_unlock(&queue->lock);
}

bool queue_is_held(Queue *queue, JobId id)
{
    pthread_mutex_lock(&queue->lock);
    const Hold *hold = LIST_FIRST(&queue->holds);
    while (hold && !same_job(hold->id, id))
        hold = LIST_NEXT(hold, link);
    pthread_mutex_unlock(&queue->lock);
    return hold != NULL;
}

/* True if there were none. */
static bool doom_holds(const Queue *queue, JobId id)
{
    bool none = true;

    for (Hold *hold = LIST_FIRST(&queue->holds); hold; hold = LIST_NEXT(hold, link)) {
        if (same_job(hold->id, id)) {
            hold->doomed = true;
            none = false;
        }
    }
    return none;
}

bool queue_doom(Queue *queue, JobId id)
{
    pthread_mutex_lock(&queue->lock);
    bool unheld = doom_holds(queue, id);
    pthread_mutex_unlock(&queue->lock);
    return unheld;
}

bool queue_release(Queue *queue, Hold *hold)
{
    if (!*hold->id.text)
        return false;
    pthread_mutex_lock(&queue->lock);
    LIST_REMOVE(hold, link);
    bool was_last = hold->doomed && doom_holds(queue, hold->id);
    pthread_mutex_unlock(&queue->lock);
    if (hold->wake >= 0)
        close(hold->wake);
    return was_last;
}

bool queue_wait(Queue *queue, Hold *hold, int socket, double seconds, Problem *problem)
{
    int wake = eventfd(0, EFD_CLOEXEC);
    if (wake < 0)
        return FAIL_ERRNO(problem, "cannot wait for the job");

    pthread_mutex_lock(&queue->lock);
    hold->wake = wake;
    bool unfinished = !queue->stopped && find_ticket(queue, hold->id);
    pthread_mutex_unlock(&queue->lock);

    struct pollfd events[] = {{.fd = wake, .events = POLLIN}, {.fd = socket, .events = POLLRDHUP}};
    if (unfinished)
        TEMP_FAILURE_RETRY(poll(events, COUNT(events), seconds < 0 ? -1 : (int)(seconds * 1000)));
    return events[0].revents || !events[1].revents ||
           FAIL(problem, PROBLEM_CANCELLED, "the client closed its connection");
}

void queue_drain(Queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->draining = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

void queue_stop(Queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->draining = queue->stopped = true;
    for (Ticket *ticket = TAILQ_FIRST(&queue->tickets); ticket; ticket = TAILQ_NEXT(ticket, link))
        ask_to_stop(ticket, STOP_SHUTDOWN);
    wake_waiters(queue, NULL);
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

QueueStatus queue_status(Queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    QueueStatus status = {.draining = queue->draining, .stopped = queue->stopped};
    for (Ticket *ticket = TAILQ_FIRST(&queue->tickets); ticket; ticket = TAILQ_NEXT(ticket, link)) {
        status.uploading += ticket->phase == RESERVED;
        status.waiting += ticket->phase == WAITING;
        status.running += ticket->phase == RUNNING;
        status.in_hand += ticket->phase != WAITING || ticket->attached;
    }
    pthread_mutex_unlock(&queue->lock);
    return status;
}
