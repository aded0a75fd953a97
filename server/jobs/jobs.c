#include "server/jobs/jobs.h"

#include "server/base/clock.h"
#include "server/base/log.h"
#include "server/jobs/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD_BYTES 4096 /* what a job is taken to cost besides its result and report */
#define STORE_RETRY_SECONDS 0.25

static bool claim_folder(Jobs *jobs, Problem *problem)
{
    const char *folder = jobs->settings->data_dir;

    if (!files_make_parents(PATH("%s/", folder)) ||
        (mkdir(PATH("%s/jobs", folder), 0700) != 0 && errno != EEXIST) ||
        (jobs->lock = open(PATH("%s/lock", folder), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return FAIL_ERRNO(problem, "cannot use '%s' as data_dir", folder);
    if (flock(jobs->lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? FAIL(problem, PROBLEM_IO_ERROR,
                          "another daemon is using '%s'; give each its own data_dir", folder)
                   : FAIL_ERRNO(problem, "cannot lock '%s'", folder);
    files_sync(PATH("%s/..", folder)); /* an unreadable parent is one that we did not add to */
    return files_sync(folder) || FAIL_ERRNO(problem, "cannot sync '%s'", folder);
}

bool jobs_open(Jobs *jobs, const Settings *settings, Problem *problem)
{
    *jobs = (Jobs){.settings = settings,
                   .queue = queue_new(settings->max_queue),
                   .metrics = metrics_new(),
                   .lock = -1};
    if (!jobs->queue || !jobs->metrics)
        return FAIL_MEMORY(problem);
    if (!claim_folder(jobs, problem))
        return false;
    jobs->store = store_open(settings->data_dir, problem);
    return jobs->store && recover(jobs, problem);
}

void jobs_close(Jobs *jobs)
{
    store_close(jobs->store);
    queue_free(jobs->queue);
    metrics_free(jobs->metrics);
    if (jobs->lock >= 0)
        close(jobs->lock);
}

bool jobs_submit(Jobs *jobs, Job *job, Ticket *ticket, Problem *problem)
{
    if (!job->attached && !files_sync_tree(job_path(jobs->settings, job->id, JOB_WHOLE).text))
        return FAIL_ERRNO(problem, "cannot store the upload");
    job->created_at = clock_unix_ms();
    if (!store_insert(jobs->store, job, NULL, &(JobId){0}, problem))
        return false;
    queue_enter(jobs->queue, ticket);
    return true;
}

bool jobs_submit_once(Jobs *jobs, Job *job, const char *event, JobId *earlier, Problem *problem)
{
    /* Asked first so that a repeat is known as one even when the queue is full. */
    if (!store_find_event(jobs->store, event, earlier, problem))
        return false;
    if (*earlier->text)
        return true;

    Ticket *ticket = queue_reserve(jobs->queue, job, problem);
    if (!ticket)
        return false;
    job->created_at = clock_unix_ms();
    bool stored = store_insert(jobs->store, job, event, earlier, problem);
    if (stored && !*earlier->text)
        queue_enter(jobs->queue, ticket);
    else
        queue_leave(jobs->queue, ticket);
    return stored;
}

bool jobs_get(Jobs *jobs, JobId id, Job *job, Problem *problem)
{
    if (!store_get(jobs->store, id, job, problem))
        return false;
    queue_peek(jobs->queue, job);
    return true;
}

static void remove_once_released(Jobs *jobs, JobId id)
{
    if (queue_doom(jobs->queue, id))
        job_remove_files(jobs->settings, id, JOB_WHOLE);
}

void jobs_release(Jobs *jobs, Hold *hold)
{
    if (queue_release(jobs->queue, hold))
        job_remove_files(jobs->settings, hold->id, JOB_WHOLE);
}

void jobs_let_go(Jobs *jobs, Ticket *ticket)
{
    JobId id = ticket_job(ticket);

    if (queue_leave(jobs->queue, ticket) == STOP_DELETED)
        remove_once_released(jobs, id);
}

/* A job that was waiting is finished here; one that runs, by its worker. */
static void finish_cancelled(Jobs *jobs, Job *job, Ticket *claimed)
{
    problem_set(&job->error, PROBLEM_CANCELLED, "the job was cancelled");
    jobs_finish(jobs, job, claimed);
}

void jobs_cancel(Jobs *jobs, JobId id)
{
    Ticket *claimed;
    Job job;

    if (!queue_interrupt(jobs->queue, id, STOP_CANCELLED, &claimed) || !claimed)
        return;
    if (store_get(jobs->store, id, &job, &(Problem){0}))
        finish_cancelled(jobs, &job, claimed);
    else
        jobs_let_go(jobs, claimed);
    job_clear(&job);
}

/* On a full disk even a deletion needs room, which the result then gives up first. It is renamed so
 * that it goes all at once. */
static bool delete_record(Jobs *jobs, const Job *job, Problem *problem)
{
    if (store_delete(jobs->store, job->id, problem))
        return true;
    if (problem->code != PROBLEM_DISK_FULL || job->state != JOB_SUCCEEDED ||
        rename(job_path(jobs->settings, job->id, JOB_RESULT).text,
               job_path(jobs->settings, job->id, JOB_UNPACKED).text) != 0)
        return false;
    job_remove_files(jobs->settings, job->id, JOB_WHOLE);
    return store_delete(jobs->store, job->id, problem);
}

bool jobs_delete(Jobs *jobs, JobId id, Problem *problem)
{
    Ticket *claimed = NULL;
    Job job;
    bool deleted = store_get(jobs->store, id, &job, problem) && delete_record(jobs, &job, problem);

    if (deleted && !queue_interrupt(jobs->queue, id, STOP_DELETED, &claimed))
        remove_once_released(jobs, id);
    if (claimed)
        finish_cancelled(jobs, &job, claimed);
    job_clear(&job);
    return deleted;
}

static void set_outcome(Job *job)
{
    job->state = JOB_SUCCEEDED;
    if (job->error.code) {
        job->state = job->error.code == PROBLEM_CANCELLED ? JOB_CANCELLED : JOB_FAILED;
        job_drop_result(job);
    }
    job->bytes += RECORD_BYTES + (job->report ? strlen(job->report) : 0);
    job->finished_at = clock_unix_ms();
}

/* Where the disk is too full for the outcome, the job fails and its files make room for that. */
static bool store_outcome(Jobs *jobs, Job *job, const Ticket *ticket)
{
    Problem problem;

    for (int tries = 0; !store_update(jobs->store, job, &problem); tries++) {
        if (problem.code == PROBLEM_NOT_FOUND)
            break;
        if (tries > 0 && ticket_stop(ticket) == STOP_SHUTDOWN)
            return false;
        if (tries > 0) {
            clock_sleep(STORE_RETRY_SECONDS);
            continue;
        }
        log_problem("store", &problem);
        if (!job->error.code)
            job->error = problem;
        set_outcome(job);
        job_remove_files(jobs->settings, job->id, JOB_WHOLE);
    }
    return true;
}

static void log_outcome(const Jobs *jobs, const Job *job)
{
    const char *state = job_state_name(job->state);
    const char *code = problem_name(job->error.code);
    int64_t started_at = job->started_at ? job->started_at : job->finished_at;
    double waited = (double)(started_at - job->created_at) / 1000;
    double ran = (double)(job->finished_at - started_at) / 1000;

    metrics_add(jobs->metrics, METRIC_JOBS, 1, state, code);
    metrics_observe(jobs->metrics, METRIC_QUEUE_SECONDS, waited);
    metrics_observe(jobs->metrics, METRIC_JOB_SECONDS, ran);
    log_event(problem_status(job->error.code) >= 500 ? LOG_ERROR : LOG_INFO, "job",
              json_pack("{ss ss sO sf sf ss* ss* ss*}", "job", job->id.text, "state", state,
                        "source", job->source, "wait_seconds", waited, "seconds", ran, "summary",
                        job->summary, "code", *code ? code : NULL, "detail",
                        *code ? job->error.detail : NULL));
}

void jobs_finish(Jobs *jobs, Job *job, Ticket *ticket)
{
    set_outcome(job);
    if (store_outcome(jobs, job, ticket))
        log_outcome(jobs, job);
    jobs_let_go(jobs, ticket);

    /* Last, since it takes a while for large files, and a client may be waiting. */
    job_remove_files(jobs->settings, job->id, job->error.code ? JOB_WHOLE : JOB_UPLOAD);
    job_remove_files(jobs->settings, job->id, JOB_UNPACKED);
}
