#include "server/jobs/expiry.h"

#include "server/base/clock.h"
#include "server/base/log.h"
#include "server/jobs/jobs.h"

enum { BATCH = 64 };

/* Returns whether there may be more to do. */
static bool expire_batch(Jobs *jobs, const JobList *oldest, uint64_t stored)
{
    int64_t cutoff = clock_unix_ms() - (int64_t)(jobs->settings->keep_jobs * 1000);
    size_t deleted = 0;

    for (const Job *job = oldest->jobs; job < oldest->jobs + oldest->count; job++) {
        /* The latest result stays even if it alone is over the budget: it has yet to be fetched. */
        bool over_budget = stored > jobs->settings->max_stored && stored > job->bytes;
        Problem problem;

        if (job->finished_at > cutoff && !over_budget)
            return false;
        stored -= job->bytes;
        if (queue_is_held(jobs->queue, job->id))
            continue;
        if (jobs_delete(jobs, job->id, &problem))
            deleted++;
        else if (problem.code != PROBLEM_NOT_FOUND)
            log_problem("expiry", &problem);
    }
    return deleted > 0;
}

void expire_jobs(void *context)
{
    Jobs *jobs = context;
    JobQuery query = {.listing = LIST_FINISHED_OLDEST_FIRST, .limit = BATCH};

    for (bool more = true; more && !queue_status(jobs->queue).stopped;) {
        JobList oldest = {0};
        uint64_t stored;
        Problem problem;

        more = store_list(jobs->store, &query, &oldest, &problem) &&
               store_total_bytes(jobs->store, &stored, &problem);
        if (more)
            more = expire_batch(jobs, &oldest, stored);
        else
            log_problem("expiry", &problem);
        job_list_free(&oldest);
    }
}
