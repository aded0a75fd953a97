#include "server/jobs/health.h"

#include "server/base/log.h"
#include "support/clock.h"

#include <signal.h>
#include <unistd.h>

/* How much longer another replica may take to reach the database again. */
#define RECONNECT_SECONDS 3.0

static void note(Health *health, Problem *last, const char *event, bool works, const Problem *found)
{
    pthread_mutex_lock(&health->lock);
    bool changed = works != !last->code;
    *last = works ? (Problem){0} : *found;
    if (changed && last == &health->records)
        health->records_settled_at = clock_seconds() + RECONNECT_SECONDS;
    pthread_mutex_unlock(&health->lock);

    if (changed && works)
        log_event(LOG_INFO, event, json_pack("{ss}", "detail", "it works again"));
    else if (changed)
        log_problem(event, found);
}

void health_check(void *context)
{
    Jobs *jobs = context;
    Health *health = &jobs->health;
    Problem problem;

    if (!jobs->draining && !jobs_can_go_on(jobs, &problem)) {
        kill(getpid(), SIGTERM);
        return;
    }
    data_dir_restore_reserve(&jobs->data_dir);
    note(health, &health->records, "database", records_probe(jobs->records, &problem), &problem);
    note(health, &health->blobs, "object_store", jobs->blobs->probe(jobs->blobs, &problem),
         &problem);
}

bool health_admits_jobs(Jobs *jobs, Problem *problem)
{
    Health *health = &jobs->health;

    if (jobs->draining)
        return FAIL(problem, PROBLEM_DRAINING, "the daemon is shutting down; try again shortly");

    pthread_mutex_lock(&health->lock);
    const char *down = health->records.code ? "the database"
                       : health->blobs.code ? "the object store"
                                            : NULL;
    pthread_mutex_unlock(&health->lock);
    if (down)
        return FAIL(problem, PROBLEM_UNAVAILABLE,
                    "%s is not available, and the log says why; try again shortly", down);
    return data_dir_is_intact(&jobs->data_dir, problem);
}

bool health_has_blobs(Jobs *jobs)
{
    pthread_mutex_lock(&jobs->health.lock);
    bool works = !jobs->health.blobs.code;
    pthread_mutex_unlock(&jobs->health.lock);
    return works;
}

static bool is_a_lease_ago(const Jobs *jobs, double time)
{
    return time == 0 || clock_seconds() > time + jobs->settings->lease;
}

bool health_shares_work(Jobs *jobs)
{
    Health *health = &jobs->health;

    if (!jobs->shared)
        return true;
    pthread_mutex_lock(&health->lock);
    bool fit = !health->blobs.code && is_a_lease_ago(jobs, health->disk_full_at);
    pthread_mutex_unlock(&health->lock);
    return fit && data_dir_has_room(&jobs->data_dir, &(Problem){0});
}

void health_note_full_disk(Jobs *jobs)
{
    pthread_mutex_lock(&jobs->health.lock);
    jobs->health.disk_full_at = clock_seconds();
    pthread_mutex_unlock(&jobs->health.lock);
}

bool health_trusts_leases(Jobs *jobs)
{
    Health *health = &jobs->health;

    pthread_mutex_lock(&health->lock);
    bool trusts = !health->records.code && is_a_lease_ago(jobs, health->records_settled_at);
    pthread_mutex_unlock(&health->lock);
    return trusts;
}
