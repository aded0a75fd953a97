#include "server/jobs/workers.h"

#include "server/jobs/attempt.h"
#include "server/jobs/health.h"
#include "support/clock.h"
#include "support/limits.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_BY_DEFAULT = 8,   /* past this the disk is the limit */
    STACK_BYTES = 8 << 20, /* as for the command line, whatever the C library's default */
    NICENESS = 5           /* so that requests are answered while every core runs a job */
};

typedef struct {
    Jobs *jobs;
    Lane lane;
    pthread_t thread;
} Worker;

struct Workers {
    Jobs *jobs;
    size_t count;
    Worker all[];
};

size_t workers_count(const Settings *settings)
{
    int count = limits_cores();

    if (settings->workers)
        return settings->workers;
    return count < MOST_BY_DEFAULT ? (size_t)count : MOST_BY_DEFAULT;
}

static void take_turn(Jobs *jobs, const Claim *claim)
{
    Run run = {.stage = {"start"}, .renewed_at = clock_seconds(), .lease = jobs->settings->lease};
    Job job;
    Problem problem;
    bool claimed = records_claim(jobs->records, claim, &job, &problem);

    run.id = job.id;
    run.attempt = job.attempt;
    run.suspect = records_suspect(jobs->records, &job);
    runs_end_turn(&jobs->runs, claim->lane, claimed ? &run : NULL);
    if (claimed)
        attempt_job(jobs, &job, &run);
    else
        jobs_log_failure("store", &problem);
    job_clear(&job);
}

static void *work(void *argument)
{
    const Worker *worker = argument;
    Jobs *jobs = worker->jobs;
    Claim claim = {.lane = worker->lane};

    setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + NICENESS);
    while (runs_await_turn(&jobs->runs, claim.lane, &claim.alone)) {
        claim.attached_only = jobs->draining || !health_shares_work(jobs);
        take_turn(jobs, &claim);
    }
    return NULL;
}

Workers *workers_start(Jobs *jobs, Problem *problem)
{
    size_t for_uploads = workers_count(jobs->settings);
    size_t wanted = for_uploads + jobs->settings->registry_workers;
    Workers *workers = calloc(1, sizeof *workers + wanted * sizeof(Worker));
    pthread_attr_t attributes;

    if (workers && pthread_attr_init(&attributes) == 0) {
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        for (workers->jobs = jobs; workers->count < wanted; workers->count++) {
            Worker *worker = &workers->all[workers->count];
            worker->jobs = jobs;
            worker->lane = workers->count < for_uploads ? LANE_UPLOADS : LANE_REGISTRIES;
            if (pthread_create(&worker->thread, &attributes, work, worker) != 0)
                break;
        }
        pthread_attr_destroy(&attributes);
        if (workers->count == wanted)
            return workers;
        workers_stop(workers);
    } else {
        free(workers);
    }
    problem_set(problem, PROBLEM_INTERNAL_ERROR, "cannot start %zu worker threads", wanted);
    return NULL;
}

void workers_stop(Workers *workers)
{
    if (!workers)
        return;
    jobs_stop(workers->jobs);
    for (size_t i = 0; i < workers->count; i++)
        pthread_join(workers->all[i].thread, NULL);
    free(workers);
}
