#include "server/jobs/recovery.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 256 };

/* The files of attached jobs were never synced, so they are whole only while the machine has not
 * restarted. */
static bool drop_unsynced_jobs(Store *store, Problem *problem)
{
    char *text = files_read_text("/proc/sys/kernel/random/boot_id");
    json_auto_t *boot = text ? text_to_json(strsep(&(char *){text}, "\n")) : json_null();
    json_auto_t *last_boot = NULL;

    free(text);
    if (!store_get_note(store, "boot", &last_boot, problem))
        return false;
    if (json_is_string(boot) && json_equal(boot, last_boot))
        return true;
    return store_drop_attached(store, problem) && store_set_note(store, "boot", boot, problem);
}

static bool sweep_job(Jobs *jobs, JobId id, Problem *problem)
{
    Job job;

    if (!store_get(jobs->store, id, &job, problem) && problem->code != PROBLEM_NOT_FOUND)
        return false;
    if (!*job.id.text || job.error.code) {
        job_remove_files(jobs->settings, id, JOB_WHOLE);
    } else {
        job_remove_files(jobs->settings, id, JOB_UNPACKED);
        job_remove_files(jobs->settings, id, job_is_finished(&job) ? JOB_UPLOAD : JOB_RESULT);
    }
    job_clear(&job);
    return true;
}

/* Touches nothing but folders that are named like a job. */
static bool sweep_files(Jobs *jobs, Problem *problem)
{
    DIR *folder = opendir(PATH("%s/jobs", jobs->settings->data_dir));
    bool ok = true;

    if (!folder)
        return FAIL_ERRNO(problem, "cannot list '%s/jobs'", jobs->settings->data_dir);
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        JobId id;
        if (job_id_parse(entry->d_name, strlen(entry->d_name), &id))
            ok = sweep_job(jobs, id, problem);
    }
    closedir(folder);
    return ok;
}

static bool resume_job(Jobs *jobs, Job *job, Problem *problem)
{
    if (job->state == JOB_RUNNING && !job->attached) { /* a clean stop leaves none */
        job->state = JOB_QUEUED;
        job->started_at = 0;
        job->crashes++;
        if (!store_update(jobs->store, job, problem))
            return false;
    }

    Ticket *ticket = queue_reserve(jobs->queue, job, problem);
    if (!ticket)
        return false;
    if (job->attached) {
        problem_set(&job->error, PROBLEM_CANCELLED, "the daemon stopped while the client waited");
        jobs_finish(jobs, job, ticket);
    } else {
        queue_enter(jobs->queue, ticket);
    }
    return true;
}

static bool resume_jobs(Jobs *jobs, Problem *problem)
{
    JobQuery query = {.listing = LIST_UNFINISHED, .limit = PAGE};
    bool ok = true;

    for (size_t found = PAGE; ok && found == PAGE;) {
        JobList page;
        ok = store_list(jobs->store, &query, &page, problem);
        for (size_t i = 0; ok && i < page.count; i++) {
            query.cursor = page.jobs[i].sequence;
            ok = resume_job(jobs, &page.jobs[i], problem);
        }
        found = page.count;
        job_list_free(&page);
    }
    return ok;
}

/* The sweep comes before the jobs: after a full disk, it makes the room that they need. */
bool recover(Jobs *jobs, Problem *problem)
{
    return drop_unsynced_jobs(jobs->store, problem) && sweep_files(jobs, problem) &&
           resume_jobs(jobs, problem);
}
