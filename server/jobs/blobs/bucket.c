/* Blobs in S3, one object each: PREFIX/ID.upload, and PREFIX/ID.ATTEMPT.result. The upload of an
 * attached job stays on its replica, since the job ends if that does. */
#include "server/jobs/blobs/blobs.h"
#include "server/jobs/blobs/s3_objects.h"
#include "server/jobs/blobs/s3_probes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    Blobs blobs;
    S3 *s3;
    atomic_bool writing_failed; /* since a probe last wrote */
} Bucket;

static S3 *s3_of(Blobs *blobs)
{
    return ((Bucket *)blobs)->s3;
}

static bool note_write(Blobs *blobs, bool worked, const Problem *problem)
{
    if (!worked && problem->code == PROBLEM_UNAVAILABLE)
        ((Bucket *)blobs)->writing_failed = true;
    return worked;
}

static Path upload_name(const Job *job)
{
    return path_format("%s.upload", job->id.text);
}

static Path result_name(const Job *job, int64_t attempt)
{
    return path_format("%s.%" PRId64 ".result", job->id.text, attempt);
}

static bool has_upload_object(const Job *job)
{
    return job_is_upload(job) && !job->attached;
}

static bool put_folder(Blobs *blobs, const Job *job, const char *part, const char *name,
                       const Progress *progress, Problem *problem)
{
    Reader *source =
        reader_of_folder(job_path(blobs->settings, job->id, part).text, job->manifest, problem);
    bool ok = source && s3_put(s3_of(blobs), name, source, progress, problem);

    reader_close(source);
    return note_write(blobs, ok, problem);
}

static bool save_upload(Blobs *blobs, Job *job, const Progress *progress, Problem *problem)
{
    if (!has_upload_object(job))
        return true;
    free(job->manifest);
    job->manifest = manifest_describe(job_path(blobs->settings, job->id, JOB_UPLOAD).text,
                                      &(uint64_t){0}, progress, problem);
    return job->manifest &&
           put_folder(blobs, job, JOB_UPLOAD, upload_name(job).text, progress, problem);
}

static bool copy_to_file(Reader *reader, uint64_t offset, uint64_t size, const char *path,
                         Problem *problem)
{
    char piece[BLOB_BLOCK];
    int file = files_create(path);
    bool ok = file >= 0 || FAIL_ERRNO(problem, "cannot fetch the upload");

    for (size_t done = 0, got; ok && done < size; done += got) {
        got =
            reader_read(reader, offset + done, piece, at_most(size - done, sizeof piece), problem);
        ok = got &&
             (files_write_all(file, piece, got) || FAIL_ERRNO(problem, "cannot fetch the upload"));
    }
    return file >= 0 && (close(file) == 0 || FAIL_ERRNO(problem, "cannot fetch the upload")) && ok;
}

static bool fetch_upload(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem)
{
    if (!has_upload_object(job))
        return true;

    Path folder = job_path(blobs->settings, job->id, JOB_UPLOAD);
    files_remove_tree(folder.text);
    Reader *reader = s3_read(s3_of(blobs), upload_name(job).text, job->manifest, progress, problem);
    bool ok = reader && (files_make_parents(PATH("%s/", folder.text)) ||
                         FAIL_ERRNO(problem, "cannot fetch the upload"));
    uint64_t offset = 0;
    for (size_t i = 0; ok && i < reader->manifest.files.count; i++) {
        const FileEntry *file = &reader->manifest.files.entries[i];
        ok = copy_to_file(reader, offset, file->size, PATH("%s/%s", folder.text, file->path),
                          problem);
        offset += file->size;
    }
    reader_close(reader);
    return ok;
}

static bool save_result(Blobs *blobs, const Job *job, const Progress *progress, Problem *problem)
{
    return put_folder(blobs, job, JOB_RESULT, result_name(job, job->attempt).text, progress,
                      problem);
}

static Reader *open_result(Blobs *blobs, const Job *job, Problem *problem)
{
    return s3_read(s3_of(blobs), result_name(job, job->attempt).text, job->manifest, NULL, problem);
}

static bool remove_object(Blobs *blobs, const char *name, bool was_completed, Problem *problem)
{
    bool ok = (was_completed || s3_abort_uploads(s3_of(blobs), name, problem)) &&
              s3_delete(s3_of(blobs), name, problem);

    return note_write(blobs, ok, problem);
}

/* Should this fail, the pruning of the job tries again. */
static void discard_result(Blobs *blobs, const Job *job)
{
    remove_object(blobs, result_name(job, job->attempt).text, false, &(Problem){0});
}

static bool prune(Blobs *blobs, const Job *job, Problem *problem)
{
    bool succeeded = job->state == JOB_SUCCEEDED;
    bool was_accepted = job->created_at != 0;
    bool ok = job->pruned || !has_upload_object(job) ||
              remove_object(blobs, upload_name(job).text, was_accepted, problem);

    for (int64_t attempt = 1; ok && !job->pruned && attempt <= job->attempt - succeeded; attempt++)
        ok = remove_object(blobs, result_name(job, attempt).text, false, problem);
    return ok && (!succeeded || !job->deleted ||
                  remove_object(blobs, result_name(job, job->attempt).text, true, problem));
}

static void clear_scratch(Blobs *blobs, JobId id)
{
    job_remove_files(blobs->settings, id, JOB_WHOLE);
}

/* A store that is full, or that lacks a permission, still reads. Writes are dear, so the probe
 * makes them only while they are in doubt. */
static bool probe(Blobs *blobs, Problem *problem)
{
    Bucket *bucket = (Bucket *)blobs;

    if (!s3_probe(bucket->s3, problem)) {
        blobs->locked_out = s3_is_locked_out(bucket->s3);
        return false;
    }
    return !atomic_exchange(&bucket->writing_failed, false) ||
           note_write(blobs, s3_probe_writing(bucket->s3, problem), problem);
}

static void close_bucket(Blobs *blobs)
{
    s3_close(s3_of(blobs));
    free(blobs);
}

Blobs *blobs_in_bucket(const Settings *settings, const Settings *bucket_settings, Problem *problem)
{
    Bucket *bucket = malloc(sizeof *bucket);
    if (!bucket) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *bucket = (Bucket){.blobs = {.settings = settings,
                                 .save_upload = save_upload,
                                 .fetch_upload = fetch_upload,
                                 .save_result = save_result,
                                 .open_result = open_result,
                                 .discard_result = discard_result,
                                 .prune = prune,
                                 .clear_scratch = clear_scratch,
                                 .probe = probe,
                                 .close = close_bucket}};
    bucket->s3 = s3_open(bucket_settings, &bucket->blobs.patience, problem);
    if (bucket->s3 && s3_probe_at_start(bucket->s3, problem))
        return &bucket->blobs;
    close_bucket(&bucket->blobs);
    return NULL;
}
