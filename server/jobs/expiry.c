#include "server/jobs/expiry.h"

#include "server/jobs/access.h"

enum { BATCH = 64, FAILURES_SHARE = 100, LEAST_FOR_FAILURES = 1 << 20 };

static bool list(Jobs *jobs, Listing listing, JobList *found, Problem *problem)
{
    return records_list(jobs->records, &(JobQuery){.listing = listing, .limit = BATCH}, found,
                        problem);
}

/* Takes the job's size off `stored`, a sum that may have been read before the job was in it. */
static bool expire(Jobs *jobs, const Job *job, uint64_t *stored, Problem *problem)
{
    *stored -= job->bytes < *stored ? job->bytes : *stored;
    return jobs_delete(jobs, job->id, problem) || problem->code == PROBLEM_NOT_FOUND;
}

static bool expire_by_age(Jobs *jobs, bool *more, Problem *problem)
{
    JobList old;
    bool ok = list(jobs, LIST_EXPIRED, &old, problem);

    for (size_t i = 0; ok && i < old.count; i++)
        ok = expire(jobs, &old.jobs[i], &(uint64_t){0}, problem);
    *more |= ok && old.count == BATCH;
    job_list_free(&old);
    return ok;
}

/* The latest stays even if it alone is over the budget: it has yet to be fetched. */
static bool keep_within(Jobs *jobs, Listing listing, uint64_t stored, uint64_t budget, bool *more,
                        Problem *problem)
{
    JobList oldest = {0};
    bool ok = stored <= budget || list(jobs, listing, &oldest, problem);

    for (size_t i = 0; ok && i + 1 < oldest.count && stored > budget; i++)
        ok = expire(jobs, &oldest.jobs[i], &stored, problem);
    *more |= ok && oldest.count == BATCH && stored > budget;
    job_list_free(&oldest);
    return ok;
}

/* Failed jobs have a budget of their own, so that no number of bad uploads costs a result. */
static uint64_t budget_for_failures(const Settings *settings)
{
    uint64_t share = settings->max_stored / FAILURES_SHARE;

    return share > LEAST_FOR_FAILURES ? share : LEAST_FOR_FAILURES;
}

/* Beside the `wanted` bytes, delivered results must leave as much free as they take. That is the
 * room for jobs whose size nobody knows ahead, and for whatever else shares the disk. */
static bool is_crowded(const Jobs *jobs, uint64_t delivered, uint64_t wanted)
{
    uint64_t room = data_dir_free_bytes(&jobs->data_dir);

    return delivered > 0 && (room < wanted || room - wanted < delivered);
}

static bool give_way(Jobs *jobs, uint64_t delivered, uint64_t wanted, Problem *problem)
{
    bool ok = true;

    for (size_t count = BATCH; ok && count == BATCH && is_crowded(jobs, delivered, wanted);) {
        JobList oldest;

        ok = list(jobs, LIST_OLDEST_DELIVERED, &oldest, problem);
        count = oldest.count;
        for (size_t i = 0; ok && i < count && is_crowded(jobs, delivered, wanted); i++)
            ok = expire(jobs, &oldest.jobs[i], &delivered, problem);
        job_list_free(&oldest);
    }
    return ok;
}

static bool expire_by_size(Jobs *jobs, bool *more, Problem *problem)
{
    const Settings *settings = jobs->settings;
    Totals totals;
    Usage usage;

    if (!records_totals(jobs->records, &totals, problem))
        return false;
    if (totals.stored_bytes > settings->max_stored &&
        !(records_usage(jobs->records, &usage, problem) &&
          keep_within(jobs, LIST_OLDEST_RESULTS, usage.results, settings->max_stored, more,
                      problem) &&
          keep_within(jobs, LIST_OLDEST_FAILURES, usage.failures, budget_for_failures(settings),
                      more, problem)))
        return false;
    return jobs->shared || !is_crowded(jobs, totals.stored_bytes, 0) ||
           (records_usage(jobs->records, &usage, problem) &&
            give_way(jobs, usage.delivered, 0, problem));
}

bool expiry_run(Jobs *jobs, bool *more, Problem *problem)
{
    return expire_by_age(jobs, more, problem) && expire_by_size(jobs, more, problem);
}

/* A replica's results are in the bucket, and take none of its disk. */
void expiry_note_delivery(Jobs *jobs, JobId id)
{
    Problem problem;

    if (!jobs->shared && !records_mark_delivered(jobs->records, id, &problem))
        jobs_log_failure("expiry", &problem);
}

void expiry_make_room(Jobs *jobs, uint64_t least, uint64_t wanted)
{
    uint64_t room = data_dir_free_bytes(&jobs->data_dir);
    Problem problem;
    Usage usage;

    if (jobs->shared || room >= wanted)
        return;
    if (!records_usage(jobs->records, &usage, &problem) ||
        (room + usage.delivered >= least && !give_way(jobs, usage.delivered, wanted, &problem)))
        jobs_log_failure("expiry", &problem);
}
