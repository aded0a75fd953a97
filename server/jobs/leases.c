#include "server/jobs/leases.h"

#include "server/base/log.h"
#include "support/clock.h"

#include <math.h>

#define RENEWALS_PER_LEASE 4
#define PROGRESS_SECONDS 1.0 /* a renewal also shows a job's progress to other replicas */

enum { BATCH = 256 };

double leases_pause(const Settings *settings)
{
    return fmin(settings->lease / (2 * RENEWALS_PER_LEASE), PROGRESS_SECONDS);
}

static bool renew_runs(Jobs *jobs, double due, Problem *problem)
{
    for (Job job; runs_next_to_renew(&jobs->runs, due, &job);) {
        double asked_at = clock_seconds();
        bool granted = records_renew_run(jobs->records, &job, problem);

        if (!granted && problem->code != PROBLEM_NOT_FOUND)
            return false;
        runs_note_renewal(&jobs->runs, &job, asked_at, granted);
    }
    return true;
}

static bool renew_holds(Jobs *jobs, double due, Problem *problem)
{
    for (JobId id; holds_next_to_renew(&jobs->holds, due, &id);)
        if (!records_renew_hold(jobs->records, id, problem))
            return false;
    return true;
}

void leases_renew(void *context)
{
    Jobs *jobs = context;
    double now = clock_seconds();
    Problem problem;

    if (!renew_runs(jobs, now - leases_pause(jobs->settings) / 2, &problem) ||
        !renew_holds(jobs, now - jobs->settings->lease / RENEWALS_PER_LEASE, &problem))
        jobs_log_failure("lease", &problem);
    runs_offer_work_to_all(&jobs->runs); /* should a claim have failed, or a notice be lost */
}

/* After this replica has stalled, the lapsed lease may be its own, and about to be renewed. */
static bool is_in_hand(Jobs *jobs, const Job *job)
{
    return runs_include(&jobs->runs, job->id) ||
           (!jobs->shared && job->state != JOB_RUNNING && holds_include(&jobs->holds, job->id));
}

static void announce(Jobs *jobs, const Job *job)
{
    if (job->state == JOB_QUEUED) {
        metrics_add(jobs->metrics, METRIC_RECLAIMED, 1, NULL, NULL);
        log_event(LOG_WARNING, "reclaimed",
                  json_pack("{ss sI}", "job", job->id.text, "crashes", (json_int_t)job->crashes));
        jobs_notice(jobs, job);
    } else if (!job->deleted) {
        jobs_announce_outcome(jobs, job);
    }
}

bool leases_reclaim_lapsed(Jobs *jobs, Problem *problem)
{
    JobQuery query = {.listing = LIST_LAPSED, .limit = BATCH};
    bool ok = true;

    for (size_t reclaimed = BATCH; ok && reclaimed == BATCH;) {
        JobList lapsed;

        ok = records_list(jobs->records, &query, &lapsed, problem);
        reclaimed = 0;
        for (size_t i = 0; ok && i < lapsed.count; i++) {
            if (is_in_hand(jobs, &lapsed.jobs[i]))
                continue;
            if (records_reclaim(jobs->records, &lapsed.jobs[i], problem))
                announce(jobs, &lapsed.jobs[i]);
            else
                ok = problem->code == PROBLEM_NOT_FOUND;
            reclaimed++;
        }
        job_list_free(&lapsed);
    }
    return ok;
}
