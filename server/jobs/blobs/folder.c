/* Blobs in data_dir: the files stay where the job has them. Those of an attached job are not
 * synced, for speed. One daemon owns the folder, and it never runs two attempts at a job at once.
 */
#include "server/jobs/blobs/blobs.h"

#include <stdlib.h>

static bool sync_upload(Blobs *blobs, Job *job, const Progress *progress, Problem *problem)
{
    (void)progress;
    return job->attached || files_sync_tree(job_path(blobs->settings, job->id, JOB_WHOLE).text) ||
           FAIL_ERRNO(problem, "cannot store the upload");
}

static bool upload_is_there(Blobs *blobs, const Job *job, const Progress *progress,
                            Problem *problem)
{
    (void)blobs, (void)job, (void)progress, (void)problem;
    return true;
}

static bool sync_result(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem)
{
    Path result = job_path(blobs->settings, job->id, JOB_RESULT);

    (void)progress;
    if (job->attached)
        return true;
    /* The job's own folder was synced with its upload, if it had one. */
    return (files_sync_tree(result.text) &&
            (job_is_upload(job) || files_sync(PATH("%s/../..", result.text)))) ||
           FAIL_ERRNO(problem, "cannot store the result");
}

static Reader *open_result(Blobs *blobs, const Job *job, Problem *problem)
{
    return reader_of_folder(job_path(blobs->settings, job->id, JOB_RESULT).text, job->manifest,
                            problem);
}

static void discard_result(Blobs *blobs, const Job *job)
{
    job_remove_files(blobs->settings, job->id, JOB_RESULT);
    job_remove_files(blobs->settings, job->id, JOB_UNPACKED);
}

static bool prune(Blobs *blobs, const Job *job, Problem *problem)
{
    (void)problem;
    job_remove_files(blobs->settings, job->id, job_keeps_result(job) ? JOB_UPLOAD : JOB_WHOLE);
    job_remove_files(blobs->settings, job->id, JOB_UNPACKED);
    return true;
}

static void keep_files(Blobs *blobs, JobId id)
{
    (void)blobs, (void)id;
}

/* data_dir.c watches over the folder. */
static bool probe(Blobs *blobs, Problem *problem)
{
    (void)blobs, (void)problem;
    return true;
}

static void close_folder(Blobs *blobs)
{
    free(blobs);
}

Blobs *blobs_in_folder(const Settings *settings, Problem *problem)
{
    Blobs *blobs = malloc(sizeof *blobs);

    if (blobs)
        *blobs = (Blobs){.settings = settings,
                         .save_upload = sync_upload,
                         .fetch_upload = upload_is_there,
                         .save_result = sync_result,
                         .open_result = open_result,
                         .discard_result = discard_result,
                         .prune = prune,
                         .clear_scratch = keep_files,
                         .probe = probe,
                         .close = close_folder};
    else
        (void)FAIL_MEMORY(problem);
    return blobs;
}
