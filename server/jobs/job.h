/* A job's record, and where its files lie. */
#ifndef SERVER_JOBS_JOB_H
#define SERVER_JOBS_JOB_H

#include "server/base/files.h"
#include "server/settings.h"

enum { JOB_ID_LENGTH = 24 };

typedef struct {
    char text[JOB_ID_LENGTH + 1];
} JobId;

typedef enum { JOB_QUEUED, JOB_RUNNING, JOB_SUCCEEDED, JOB_FAILED, JOB_CANCELLED } JobState;

typedef struct {
    JobId id;
    int64_t sequence; /* the order of arrival */
    JobState state;
    json_t *source;  /* {"type": "upload"}, or a registry's name and what identifies the model */
    json_t *options; /* see model/options.h */
    bool attached;   /* a client waits on /optimize, so nothing is synced and nothing resumed */
    int64_t crashes; /* times that the daemon died while running it */
    int64_t created_at, started_at, finished_at; /* Unix milliseconds, or 0 */

    /* Once it has succeeded. */
    char *summary, *report;
    char *file;          /* the result's name where one plain model came in; else NULL */
    json_t *publication; /* whether and where a registry has it; NULL for an upload */
    uint64_t bytes;      /* what it takes on disk */

    Problem error;

    /* While it runs; not stored. */
    ShortText stage;
    double progress;
} Job;

/* A queued job with a new ID. Takes over `source`. Call job_clear whatever it returns. */
bool job_init(Job *job, json_t *source, Problem *problem);
void job_clear(Job *job);

/* Forgets the summary, report and size of a result that will not be kept. */
void job_drop_result(Job *job);

/* Reads an ID from the first `length` bytes of `text`. */
bool job_id_parse(const char *text, size_t length, JobId *id);

bool job_is_finished(const Job *job);
bool job_is_upload(const Job *job);

const char *job_state_name(JobState state);
bool job_state_parse(const char *name, JobState *state);

/* As the API shows it, with the report if that was loaded. */
json_t *job_to_json(const Job *job, const Settings *settings);

#define JOB_WHOLE ""
#define JOB_UPLOAD "upload"     /* the files as they arrived */
#define JOB_UNPACKED "unpacked" /* what an archive or a registry held */
#define JOB_RESULT "result"

Path job_path(const Settings *settings, JobId id, const char *part);

/* Whether the result of one plain model has outgrown one file. */
bool job_has_data_file(const Job *job, const Settings *settings);

void job_remove_files(const Settings *settings, JobId id, const char *part);

#endif
