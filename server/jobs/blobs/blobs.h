/* Where uploads and results are kept: in data_dir, or in an S3 bucket. A job always works on files
 * under job_path; these calls make them outlast the replica, and bring them back. Each is safe from
 * any thread, and may be repeated after PROBLEM_UNAVAILABLE. */
#ifndef SERVER_JOBS_BLOBS_BLOBS_H
#define SERVER_JOBS_BLOBS_BLOBS_H

#include "server/jobs/blobs/reader.h"
#include "server/jobs/job.h"
#include "server/jobs/patience.h"

typedef struct Blobs Blobs;

struct Blobs {
    const Settings *settings; /* whose data_dir has the files to save */
    Patience patience;
    atomic_bool locked_out; /* a probe has found the credentials expired for good */

    /* May set job->manifest, for fetch_upload. */
    bool (*save_upload)(Blobs *blobs, Job *job, const Progress *progress, Problem *problem);
    bool (*fetch_upload)(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem);

    /* The result that job->manifest describes. No attempt can overwrite that of another. */
    bool (*save_result)(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem);
    Reader *(*open_result)(Blobs *blobs, const Job *job, Problem *problem);

    /* Removes what an attempt has made, once it is certain that no record names it. */
    void (*discard_result)(Blobs *blobs, const Job *job);

    /* Removes all that a finished job has, but for the result of one that is not deleted. */
    bool (*prune)(Blobs *blobs, const Job *job, Problem *problem);

    /* Removes this replica's working copy of the job's files, where it is only a copy. */
    void (*clear_scratch)(Blobs *blobs, JobId id);

    bool (*probe)(Blobs *blobs, Problem *problem);
    void (*close)(Blobs *blobs);
};

Blobs *blobs_in_folder(const Settings *settings, Problem *problem);

/* The bucket is that of `bucket_settings`, which only `onnxfuse migrate` has other than `settings`.
 */
Blobs *blobs_in_bucket(const Settings *settings, const Settings *bucket_settings, Problem *problem);

#endif
