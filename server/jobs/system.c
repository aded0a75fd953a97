#include "server/jobs/system.h"

#include "server/base/log.h"
#include "server/jobs/pairing.h"
#include "server/jobs/recovery.h"
#include "support/clock.h"

static void take_notice(void *context, const Notice *notice)
{
    Jobs *jobs = context;

    if (!notice) {
        runs_offer_work_to_all(&jobs->runs);
        holds_wake(&jobs->holds, NULL);
    } else if (notice->state == JOB_QUEUED) {
        runs_offer_work(&jobs->runs, notice->lane);
    } else {
        if (notice->state == JOB_CANCELLED)
            runs_revoke(&jobs->runs, notice->id);
        holds_wake(&jobs->holds, &notice->id);
    }
}

bool jobs_open(Jobs *jobs, const Settings *settings, Problem *problem)
{
    *jobs = (Jobs){.settings = settings,
                   .shared = *settings->database_url,
                   .data_dir.lock = -1,
                   .health.lock = PTHREAD_MUTEX_INITIALIZER,
                   .metrics = metrics_new()};
    holds_init(&jobs->holds);
    runs_init(&jobs->runs);

    if (!(jobs->metrics || FAIL_MEMORY(problem)) ||
        !data_dir_open(&jobs->data_dir, settings, problem))
        return false;
    jobs->blobs = jobs->shared ? blobs_in_bucket(settings, settings, problem)
                               : blobs_in_folder(settings, problem);
    jobs->records = jobs->blobs ? records_open(settings, problem) : NULL;
    if (!jobs->records ||
        (jobs->shared && !pairing_check(settings, jobs->records, jobs->blobs, problem)) ||
        !recover(jobs, problem))
        return false;
    data_dir_restore_reserve(&jobs->data_dir);
    jobs->health.records_settled_at = jobs->shared ? clock_seconds() : 0;
    return !jobs->shared ||
           (jobs->notices = notices_start(jobs->records, take_notice, jobs, problem));
}

void jobs_close(Jobs *jobs)
{
    notices_stop(jobs->notices);
    if (jobs->records)
        records_resign_duties(jobs->records);
    records_close(jobs->records);
    if (jobs->blobs)
        jobs->blobs->close(jobs->blobs);
    metrics_free(jobs->metrics);
    data_dir_close(&jobs->data_dir);
}

void jobs_drain(Jobs *jobs)
{
    jobs->draining = true;
    runs_offer_work(&jobs->runs, LANE_UPLOADS); /* an attached job may now be first in line */
}

bool jobs_are_in_hand(Jobs *jobs)
{
    return holds_count(&jobs->holds, HOLD_TO_UPLOAD) || holds_count(&jobs->holds, HOLD_ATTACHED) ||
           runs_are_busy(&jobs->runs);
}

void jobs_stop(Jobs *jobs)
{
    jobs->draining = true;
    jobs->stopped = true;
    runs_stop(&jobs->runs);
    holds_wake(&jobs->holds, NULL);
}

void jobs_hurry(Jobs *jobs)
{
    if (jobs->blobs)
        patience_hurry(&jobs->blobs->patience);
    if (jobs->records)
        records_hurry(jobs->records);
    jobs_stop(jobs);
    notices_stop(jobs->notices); /* now, while the other threads wait too */
    jobs->notices = NULL;
}

bool jobs_can_go_on(Jobs *jobs, Problem *problem)
{
    if (jobs->blobs->locked_out)
        return FAIL(problem, PROBLEM_UNAVAILABLE,
                    "the credentials in AWS_ACCESS_KEY_ID and AWS_SESSION_TOKEN have expired; "
                    "start the daemon with new ones");
    return data_dir_is_intact(&jobs->data_dir, problem);
}

void jobs_notice(Jobs *jobs, const Job *job)
{
    take_notice(jobs, &(Notice){job->id, job_lane(job), job->state});
}

void jobs_announce_outcome(Jobs *jobs, const Job *job)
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
    jobs_notice(jobs, job);
}

void jobs_log_failure(const char *event, const Problem *problem)
{
    if (problem->code != PROBLEM_UNAVAILABLE && problem->code != PROBLEM_NOT_FOUND)
        log_problem(event, problem);
}
