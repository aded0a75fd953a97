#include "server/jobs/attempt.h"

#include "server/base/log.h"
#include "server/jobs/execute.h"
#include "server/jobs/expiry.h"
#include "server/jobs/health.h"
#include "server/jobs/janitor.h"
#include "support/clock.h"

#include <stdlib.h>
#include <string.h>

#define RECORD_BYTES 4096 /* what a job is taken to cost besides its result and report */
#define RETRY_SECONDS 0.25
#define STORING 0.95 /* its mark on the progress bar */

enum {
    MOST_REFUSALS = 5, /* of one call, by a store that passes its health check */
    MOST_DISKS = 3     /* that a job may find full before it counts as too large for any */
};

typedef bool BlobCall(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem);

/* An outage is waited out. A store that works, and still refuses this call, fails the job. */
static bool persist(Jobs *jobs, BlobCall *call, Job *job, const Progress *progress)
{
    for (int refusals = 0; !call(jobs->blobs, job, progress, &job->error);) {
        if (job->error.code != PROBLEM_UNAVAILABLE)
            return false;
        if (health_has_blobs(jobs) && ++refusals == MOST_REFUSALS) {
            job->error.code = PROBLEM_IO_ERROR;
            return false;
        }
        do {
            if (!progress_report(progress, "store", 0, &job->error))
                return false;
            clock_sleep(RETRY_SECONDS);
        } while (!health_has_blobs(jobs));
    }
    job->error = (Problem){0};
    return true;
}

/* The result is durable before any record says so. */
static bool make_result(Jobs *jobs, Job *job, Run *run, JobResult *result)
{
    Progress whole = progress_begin(run_report, run);
    Progress fetching = progress_part(&whole, 0, 0);
    Progress executing = progress_part(&whole, 0, STORING);
    Progress storing = progress_part(&whole, STORING, STORING);

    if (!persist(jobs, jobs->blobs->fetch_upload, job, &fetching) ||
        !job_execute(jobs->settings, job, &executing, result))
        return false;
    free(job->manifest);
    job->manifest = manifest_describe(job_path(jobs->settings, job->id, JOB_RESULT).text,
                                      &job->bytes, &storing, &job->error);
    return job->manifest && persist(jobs, jobs->blobs->save_result, job, &storing);
}

static void set_outcome(Job *job)
{
    ProblemCode code = job->error.code;
    bool was_refused = code == PROBLEM_VERIFICATION_FAILED || code == PROBLEM_NOT_VERIFIED;

    job->state = JOB_SUCCEEDED;
    if (code) {
        char *evidence = was_refused && job->report ? strdup(job->report) : NULL;
        job_drop_result(job);
        job->report = evidence;
        job->state = code == PROBLEM_CANCELLED ? JOB_CANCELLED : JOB_FAILED;
    }
    job->bytes += RECORD_BYTES + (job->report ? strlen(job->report) : 0);
}

/* An outage is waited out. Where the outcome itself cannot be stored, as on a disk that is full
 * even without its reserve, the job fails and its files make room for that: unless an earlier try
 * may have worked unseen. */
static bool store_outcome(Jobs *jobs, Job *job, Problem *problem)
{
    bool in_doubt = false;

    set_outcome(job);
    for (int faults = 0; !records_finish(jobs->records, job, problem);) {
        if (problem->code == PROBLEM_NOT_FOUND || jobs->stopped)
            return false;
        in_doubt |= problem->code == PROBLEM_UNAVAILABLE;
        faults += problem->code != PROBLEM_UNAVAILABLE;
        if (problem->code == PROBLEM_DISK_FULL)
            data_dir_spend_reserve(&jobs->data_dir);
        if (faults == 2 && !in_doubt) {
            log_problem("store", problem);
            job->error = job->error.code ? job->error : *problem;
            set_outcome(job);
            jobs->blobs->prune(jobs->blobs, job, &(Problem){0});
        }
        clock_sleep(faults == 1 && !in_doubt ? 0 : RETRY_SECONDS);
    }
    return true;
}

static void count_fusions(Metrics *metrics, const OnnxfuseOutcome *outcome)
{
    for (const RuleOutcome *rule = outcome->rules; rule < outcome->rules + outcome->n_rules; rule++)
        if (rule->count && !rule->is_cleanup)
            metrics_add(metrics, METRIC_FUSIONS, (double)rule->count, rule->name, NULL);
}

/* The job was cancelled, or else reclaimed while we were silent. */
static void give_up(Jobs *jobs, const Job *job)
{
    Job now;

    jobs->blobs->discard_result(jobs->blobs, job);
    if (records_get(jobs->records, job->id, &now, &(Problem){0}) && now.crashes > job->crashes)
        log_event(LOG_WARNING, "lease_lost", json_pack("{ss}", "job", job->id.text));
    job_clear(&now);
}

/* Whether it failed only because this replica is stopping, or has lost or filled its scratch space.
 */
static bool deserves_another_attempt(const Jobs *jobs, const Job *job, Stop stop)
{
    if (!job->error.code || job->attached)
        return false;
    if (job->error.code == PROBLEM_CANCELLED && stop == STOP_SHUTDOWN)
        return true;
    return jobs->shared && (!data_dir_is_intact(&jobs->data_dir, &(Problem){0}) ||
                            (job->error.code == PROBLEM_DISK_FULL && job->attempt < MOST_DISKS));
}

/* True if its outcome is the job's. */
static bool conclude(Jobs *jobs, Job *job, const JobResult *result, Stop stop)
{
    Problem problem;

    if (deserves_another_attempt(jobs, job, stop)) {
        if (job->error.code == PROBLEM_DISK_FULL) {
            log_problem("store", &job->error);
            health_note_full_disk(jobs);
        }
        jobs->blobs->discard_result(jobs->blobs, job);
        if (!records_put_back(jobs->records, job, &problem))
            jobs_log_failure("store", &problem);
        return false;
    }
    if (!store_outcome(jobs, job, &problem)) {
        if (problem.code == PROBLEM_NOT_FOUND)
            give_up(jobs, job);
        return false;
    }
    for (size_t i = 0; job->state == JOB_SUCCEEDED && i < result->n_models; i++)
        count_fusions(jobs->metrics, &result->models[i].outcome);
    jobs_announce_outcome(jobs, job);
    return true;
}

void attempt_job(Jobs *jobs, Job *job, Run *run)
{
    JobResult result = {0};

    /* Only an allocation gives no reason. */
    if (!make_result(jobs, job, run, &result) && !job->error.code)
        (void)FAIL_MEMORY(&job->error);
    if (job->error.code == PROBLEM_DISK_FULL) { /* the outcome needs room too, and a second try */
        jobs->blobs->discard_result(jobs->blobs, job);
        expiry_make_room(jobs, 0, UINT64_MAX);
    }
    bool concluded = conclude(jobs, job, &result, run_stop(run));
    result_free(&result);

    /* Last, since it takes a while for large files, and a client may be waiting. */
    jobs->blobs->clear_scratch(jobs->blobs, job->id);
    runs_end(run);
    if (concluded)
        janitor_prune(jobs, job);
}
