/* One job: what its record holds, how the API shows it, and where it works on its files. */
#ifndef SERVER_JOBS_JOB_H
#define SERVER_JOBS_JOB_H

#include "server/settings.h"
#include "support/files.h"

enum { JOB_ID_LENGTH = 24 };

typedef struct {
    char text[JOB_ID_LENGTH + 1];
} JobId;

typedef enum {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_RECEIVING /* its upload is arriving; the API does not show it */
} JobState;

/* Each lane has its own workers and its own limit, so a slow registry delays no upload. */
typedef enum { LANE_UPLOADS, LANE_REGISTRIES, LANE_COUNT } Lane;

typedef struct {
    JobId id;
    int64_t sequence; /* the order of arrival */
    JobState state;
    json_t *source;  /* {"type": "upload"}, or a registry's name and what identifies the model */
    json_t *options; /* see pipeline/options.h */
    bool attached;   /* a client waits on /optimize, so nothing is synced and nothing resumed */
    int64_t crashes; /* times that a daemon died or fell silent while running it */
    int64_t attempt; /* times that it was started */
    int64_t created_at, started_at, finished_at; /* Unix milliseconds, or 0 */

    char *manifest; /* see blobs/manifest.h: of the stored upload, and later of the result */
    bool deleted;   /* only those who already use it still see it */
    bool pruned;    /* it has no blob left but its result */

    /* Once it has succeeded. A result that verification refused leaves its report. */
    char *summary, *report;
    char *file;          /* the result's name where one plain model came in; else NULL */
    json_t *publication; /* whether and where a registry has it; NULL for an upload */
    uint64_t bytes;      /* what it takes on disk */

    Problem error;

    /* While it runs. */
    ShortText stage;
    double progress;
} Job;

/* A queued job with a new ID. Takes over `source`. Call job_clear whatever it returns. */
bool job_init(Job *job, json_t *source, Problem *problem);
void job_clear(Job *job);

/* Forgets all about a result that will not be kept. */
void job_drop_result(Job *job);

bool job_id_draw(JobId *id, Problem *problem);
bool job_id_equals(JobId a, JobId b);

/* Reads an ID from the first `length` bytes of `text`. */
bool job_id_parse(const char *text, size_t length, JobId *id);

bool job_is_finished(const Job *job);
bool job_is_upload(const Job *job);
bool job_keeps_result(const Job *job);
Lane job_lane(const Job *job);

/* Sets PROBLEM_NOT_FOUND. Always false. */
bool job_fail_missing(JobId id, Problem *problem);

const char *job_state_name(JobState state);
bool job_state_parse(const char *name, JobState *state);

/* As the API shows it, with the report if that was loaded. */
json_t *job_to_json(const Job *job, const Settings *settings);

#define JOB_WHOLE ""
#define JOB_UPLOAD "upload"     /* the files as they arrived */
#define JOB_UNPACKED "unpacked" /* what an archive or a registry held */
#define JOB_RESULT "result"

/* The folder with a folder for each job. Scratch space has a name of its own, so that clearing it
 * never touches what a daemon without object_store has left. */
Path job_folders(const Settings *settings);
Path job_path(const Settings *settings, JobId id, const char *part);

/* Whether the result of one plain model has outgrown one file. */
bool job_has_data_file(const Job *job, const Settings *settings);

void job_remove_files(const Settings *settings, JobId id, const char *part);

#endif
