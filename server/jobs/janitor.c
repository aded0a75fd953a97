#include "server/jobs/janitor.h"

#include "server/jobs/expiry.h"
#include "server/jobs/health.h"
#include "server/jobs/leases.h"

#define EXPIRY_DUTY "expiry"

enum { BATCH = 64 };

/* Sets `more` if another batch may be due. */
static bool prune_batch(Jobs *jobs, bool *more, Problem *problem)
{
    JobList due;
    size_t pruned = 0;
    bool ok = records_list(jobs->records, &(JobQuery){.listing = LIST_TO_PRUNE, .limit = BATCH},
                           &due, problem);

    for (size_t i = 0; i < due.count && !jobs->stopped; i++)
        pruned += janitor_prune(jobs, &due.jobs[i]);
    *more |= due.count == BATCH && pruned > 0;
    job_list_free(&due);
    return ok;
}

bool janitor_prune(Jobs *jobs, const Job *job)
{
    Problem problem;

    if (runs_include(&jobs->runs, job->id) ||
        (job->deleted && holds_include(&jobs->holds, job->id)) || !health_has_blobs(jobs))
        return false;
    if (jobs->blobs->prune(jobs->blobs, job, &problem) &&
        records_mark_pruned(jobs->records, job, &problem))
        return true;
    jobs_log_failure("expiry", &problem);
    return false;
}

void janitor_make_round(void *context)
{
    Jobs *jobs = context;
    Problem problem;

    for (bool more = true; more && !jobs->stopped;) {
        more = false;
        if (health_trusts_leases(jobs) && !leases_reclaim_lapsed(jobs, &problem))
            jobs_log_failure("lease", &problem);
        if (!records_take_duty(jobs->records, EXPIRY_DUTY, 0, &problem) ||
            !expiry_run(jobs, &more, &problem))
            jobs_log_failure("expiry", &problem);
        if (!prune_batch(jobs, &more, &problem))
            jobs_log_failure("expiry", &problem);
    }
}
