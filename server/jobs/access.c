#include "server/jobs/access.h"

#include "server/jobs/janitor.h"
#include "support/clock.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RECHECK_SECONDS 5.0 /* should a notice have gone astray */

static bool read_job(Jobs *jobs, JobId id, Job *job, Problem *problem)
{
    if (!records_get(jobs->records, id, job, problem))
        return false;
    runs_peek(&jobs->runs, job);
    return true;
}

bool jobs_hold(Jobs *jobs, Hold *hold, JobId id, Job *job, Problem *problem)
{
    holds_add(&jobs->holds, hold, id, HOLD_TO_READ);
    return read_job(jobs, id, job, problem) &&
           ((!job->deleted && job->state != JOB_RECEIVING) || job_fail_missing(id, problem));
}

void jobs_release(Jobs *jobs, Hold *hold)
{
    holds_remove(&jobs->holds, hold);
}

/* Fails with PROBLEM_NOT_FOUND unless the job is queued or running. */
static bool cancel(Jobs *jobs, JobId id, const char *why, Problem *problem)
{
    Job job;
    bool cancelled = records_cancel(jobs->records, id, why, &job, problem);

    if (cancelled)
        jobs_announce_outcome(jobs, &job);
    job_clear(&job);
    return cancelled;
}

static bool await_news(const Hold *hold, int socket, double seconds, Problem *problem)
{
    struct pollfd events[] = {{.fd = hold->wake, .events = POLLIN},
                              {.fd = socket, .events = POLLRDHUP}};

    TEMP_FAILURE_RETRY(poll(events, COUNT(events), (int)ceil(seconds * 1000)));
    eventfd_read(hold->wake, &(eventfd_t){0});
    return events[0].revents || !events[1].revents ||
           FAIL(problem, PROBLEM_CANCELLED, "the client closed its connection");
}

/* The wait outlasts an outage of the database. */
static bool await_end(Jobs *jobs, const Hold *hold, int socket, double deadline, Job *job,
                      Problem *problem)
{
    for (;; job_clear(job)) {
        bool known = read_job(jobs, hold->id, job, problem);
        bool settled = known ? job_is_finished(job) : problem->code != PROBLEM_UNAVAILABLE;
        double left = deadline - clock_seconds();

        if (settled || jobs->stopped || left <= 0)
            return known;
        if (!await_news(hold, socket, fmin(left, RECHECK_SECONDS), problem))
            return false;
    }
}

bool jobs_wait(Jobs *jobs, Hold *hold, int socket, double seconds, Job *job, Problem *problem)
{
    *job = (Job){0};
    bool ok = holds_listen(&jobs->holds, hold, problem) &&
              await_end(jobs, hold, socket, clock_seconds() + seconds, job, problem);

    if (hold->purpose != HOLD_ATTACHED)
        return ok;
    if (!job_is_finished(job))
        cancel(jobs, hold->id,
               jobs->stopped ? "the daemon stopped while the client waited"
                             : "the job was cancelled",
               &(Problem){0});
    if (job->state != JOB_SUCCEEDED) /* it may never have met a worker */
        jobs->blobs->clear_scratch(jobs->blobs, hold->id);
    if (ok && job->crashes > 0) /* another replica took this one for dead */
        return FAIL(problem, PROBLEM_UNAVAILABLE,
                    "the job was given up while the daemon or its database stalled; send it again");
    return ok;
}

static bool try_to_delete(Jobs *jobs, JobId id, Problem *problem)
{
    Job job = {0};
    bool deleted =
        (cancel(jobs, id, "the job was deleted", problem) || problem->code == PROBLEM_NOT_FOUND) &&
        records_delete(jobs->records, id, &job, problem);

    if (deleted && !jobs->shared) /* else other replicas first get time to say that they use it */
        janitor_prune(jobs, &job);
    job_clear(&job);
    return deleted;
}

/* On a full disk even a deletion needs room. The reserve gives it, or failing that the job's files.
 * The result is renamed so that it goes all at once. */
bool jobs_delete(Jobs *jobs, JobId id, Problem *problem)
{
    if (try_to_delete(jobs, id, problem))
        return true;
    if (problem->code != PROBLEM_DISK_FULL)
        return false;
    data_dir_spend_reserve(&jobs->data_dir);
    if (try_to_delete(jobs, id, problem))
        return true;
    if (problem->code != PROBLEM_DISK_FULL)
        return false;
    rename(job_path(jobs->settings, id, JOB_RESULT).text,
           job_path(jobs->settings, id, JOB_UNPACKED).text);
    job_remove_files(jobs->settings, id, JOB_WHOLE);
    return try_to_delete(jobs, id, problem);
}
