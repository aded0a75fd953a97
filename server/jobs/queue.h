/* The unfinished jobs in memory: who waits, who runs, and who waits for them. All threads meet
 * here, under one lock that is never held across I/O.
 *
 * A ticket is reserved before its upload is read, enters the line once its job is stored, is taken
 * by a worker, and leaves when the outcome is stored. */
#ifndef SERVER_JOBS_QUEUE_H
#define SERVER_JOBS_QUEUE_H

#include "server/jobs/job.h"

#include <sys/queue.h>

/* Each lane has its own workers and its own limit, so a slow registry delays no upload. */
typedef enum { LANE_UPLOADS, LANE_REGISTRIES, LANE_COUNT } Lane;

/* Why a job must stop; a later one overrides an earlier one. */
typedef enum { STOP_NONE, STOP_SHUTDOWN, STOP_CANCELLED, STOP_DELETED } Stop;

typedef struct Queue Queue;
typedef struct Ticket Ticket;

Queue *queue_new(uint64_t lane_limit);
void queue_free(Queue *queue);

/* NULL when draining, or when the lane is full. A job from the store is never refused. */
Ticket *queue_reserve(Queue *queue, const Job *job, Problem *problem);
void queue_enter(Queue *queue, Ticket *ticket);

/* Blocks. NULL once the queue has stopped. */
Ticket *queue_take(Queue *queue, Lane lane);

/* Frees the ticket, wakes those who wait for its job, and tells whether it was asked to stop. */
Stop queue_leave(Queue *queue, Ticket *ticket);

/* Asks a job to stop; false if it has no ticket. One that was waiting is taken out of the line and
 * `claimed`, for the caller to finish. Otherwise the ticket's owner will see the reason. */
bool queue_interrupt(Queue *queue, JobId id, Stop reason, Ticket **claimed);

JobId ticket_job(const Ticket *ticket);
Stop ticket_stop(const Ticket *ticket);

/* An OnnxfuseProgress whose context is a ticket. */
bool ticket_report(void *ticket, const char *stage, double progress);

/* Fills in the stage and progress of a job that runs. */
void queue_peek(Queue *queue, Job *job);

/* A request's interest in a job, which keeps it from expiring and its files from going. */
typedef struct Hold {
    JobId id;    /* empty while not held */
    int wake;    /* an eventfd once it waits, else -1 */
    bool doomed; /* the job was deleted meanwhile */
    LIST_ENTRY(Hold) link;
} Hold;

void queue_hold(Queue *queue, Hold *hold, JobId id);
bool queue_is_held(Queue *queue, JobId id);

/* For a job that was deleted. Of these two, one call in all is true: its files may now go. */
bool queue_doom(Queue *queue, JobId id);
bool queue_release(Queue *queue, Hold *hold);

/* Waits until the held job leaves, the queue stops, or `seconds` pass (never, if negative).
 * Fails if the peer of `socket` hangs up first. Once for each hold. */
bool queue_wait(Queue *queue, Hold *hold, int socket, double seconds, Problem *problem);

/* Refuses new tickets, and starts only jobs that a client waits for. */
void queue_drain(Queue *queue);

/* Interrupts what runs, and releases workers and waiters. */
void queue_stop(Queue *queue);

typedef struct {
    size_t uploading, waiting, running;
    size_t in_hand; /* those that a drain waits for */
    bool draining, stopped;
} QueueStatus;

QueueStatus queue_status(Queue *queue);

#endif
