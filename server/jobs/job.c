#include "server/jobs/job.h"

#include "server/jobs/blobs/manifest.h"
#include "support/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const state_names[] = {"queued", "running",   "succeeded",
                                          "failed", "cancelled", "receiving"};

bool job_id_draw(JobId *id, Problem *problem)
{
    unsigned char random[JOB_ID_LENGTH / 2];

    if (getentropy(random, sizeof random) != 0)
        return FAIL_ERRNO(problem, "cannot draw a job ID");
    text_hex(id->text, random, sizeof random);
    return true;
}

bool job_init(Job *job, json_t *source, Problem *problem)
{
    *job = (Job){.source = source, .options = json_array()};
    return job_id_draw(&job->id, problem) &&
           ((job->source && job->options) || FAIL_MEMORY(problem));
}

void job_drop_result(Job *job)
{
    free(job->summary);
    free(job->report);
    free(job->file);
    free(job->manifest);
    job->summary = job->report = job->file = job->manifest = NULL;
    job->bytes = 0;
}

void job_clear(Job *job)
{
    json_decref(job->source);
    json_decref(job->options);
    json_decref(job->publication);
    job_drop_result(job);
    *job = (Job){0};
}

bool job_id_equals(JobId a, JobId b)
{
    return strcmp(a.text, b.text) == 0;
}

bool job_id_parse(const char *text, size_t length, JobId *id)
{
    if (length != JOB_ID_LENGTH || strspn(text, "0123456789abcdef") != length)
        return false;
    text_copy(id->text, sizeof id->text, text);
    return true;
}

bool job_is_finished(const Job *job)
{
    return job->state == JOB_SUCCEEDED || job->state == JOB_FAILED || job->state == JOB_CANCELLED;
}

bool job_is_upload(const Job *job)
{
    return strcmp(text_member(job->source, "type"), "upload") == 0;
}

bool job_keeps_result(const Job *job)
{
    return job->state == JOB_SUCCEEDED && !job->deleted;
}

Lane job_lane(const Job *job)
{
    return job_is_upload(job) ? LANE_UPLOADS : LANE_REGISTRIES;
}

bool job_fail_missing(JobId id, Problem *problem)
{
    return FAIL(problem, PROBLEM_NOT_FOUND, "there is no job %s; it may have expired", id.text);
}

const char *job_state_name(JobState state)
{
    return state_names[state];
}

bool job_state_parse(const char *name, JobState *state)
{
    for (size_t i = 0; i < COUNT(state_names); i++) {
        if (strcasecmp(state_names[i], name) == 0) {
            *state = (JobState)i;
            return true;
        }
    }
    return false;
}

static json_t *time_to_json(int64_t unix_ms)
{
    return unix_ms ? json_string(clock_format(unix_ms).text) : NULL;
}

static json_t *links_of(const Job *job)
{
    const char *id = job->id.text;

    return json_pack("{ss+ ss++ ss++}", "self", "/jobs/", id, "model", "/jobs/", id, "/model",
                     "report", "/jobs/", id, "/report");
}

static const char *stage_of(const Job *job)
{
    if (job_is_finished(job))
        return "done";
    return job->state == JOB_RUNNING && *job->stage.text ? job->stage.text : "queued";
}

json_t *job_to_json(const Job *job, const Settings *settings)
{
    int64_t expires_at = job->finished_at + (int64_t)(settings->keep_jobs * 1000);
    double progress = job->state == JOB_SUCCEEDED ? 1 : floor(job->progress * 1000) / 1000;
    json_t *object =
        json_pack("{ss ss ss sf sO sO so}", "id", job->id.text, "state", job_state_name(job->state),
                  "stage", stage_of(job), "progress", progress, "source", job->source, "options",
                  job->options, "links", links_of(job));

    /* jansson leaves out a member whose value is NULL. */
    json_object_set_new(object, "created_at", time_to_json(job->created_at));
    json_object_set_new(object, "started_at", time_to_json(job->started_at));
    json_object_set_new(object, "finished_at", time_to_json(job->finished_at));
    json_object_set_new(object, "expires_at", time_to_json(job->finished_at ? expires_at : 0));
    json_object_set_new(object, "summary", text_to_json(job->summary));
    json_object_set(object, "publication", job->publication);
    json_object_set_new(object, "error", job->error.code ? problem_to_json(&job->error) : NULL);
    json_object_set_new(object, "report", json_loads(job->report, 0, NULL));
    return object;
}

Path job_folders(const Settings *settings)
{
    return path_format("%s/%s", settings->data_dir, *settings->object_store ? "scratch" : "jobs");
}

Path job_path(const Settings *settings, JobId id, const char *part)
{
    return path_format("%s/%s%s%s", job_folders(settings).text, id.text, *part ? "/" : "", part);
}

bool job_has_data_file(const Job *job, const Settings *settings)
{
    Manifest manifest;
    Problem ignored; /* the download meets it too */

    if (!job->manifest)
        return access(PATH("%s/%s.data", job_path(settings, job->id, JOB_RESULT).text, job->file),
                      F_OK) == 0;
    bool several = manifest_parse(job->manifest, &manifest, &ignored) && manifest.files.count > 1;
    manifest_clear(&manifest);
    return several;
}

void job_remove_files(const Settings *settings, JobId id, const char *part)
{
    if (*id.text)
        files_remove_tree(job_path(settings, id, part).text);
}
