#include "server/jobs/events.h"

#include "pipeline/options.h"
#include "server/base/log.h"
#include "server/jobs/admission.h"
#include "server/registry/mlflow.h"
#include "support/clock.h"

#include <string.h>

/* {"url", "since": when it was switched on, "seen": the newest version that has been handled} */
#define POLL_NOTE "mlflow.poll"

/* Each poll looks back this far, as a version can become visible after a younger one. */
#define OVERLAP_MS 600000

static bool make_job(Job *job, const Event *event, json_t *options, Problem *problem)
{
    return job_init(job, event->source, problem) &&
           (json_array_extend(job->options, options) == 0 || FAIL_MEMORY(problem));
}

static bool deserves_another_try(Jobs *jobs, JobId id)
{
    Job job;
    bool deserves =
        records_get(jobs->records, id, &job, &(Problem){0}) &&
        (job.error.code == PROBLEM_REGISTRY_ERROR || problem_status(job.error.code) >= 500);

    job_clear(&job);
    return deserves;
}

bool events_submit(Jobs *jobs, const Event *event, json_t *options, Job *job, JobId *earlier,
                   Problem *problem)
{
    *earlier = (JobId){0};
    if (!make_job(job, event, options, problem))
        return false;

    /* Another try is an event of its own, named after the job that failed. */
    do {
        if (!jobs_submit_once(jobs, job, PATH("%s%s", event->key.text, earlier->text), earlier,
                              problem))
            return false;
    } while (*earlier->text && deserves_another_try(jobs, *earlier));
    return true;
}

static Path options_note(const Registry *registry)
{
    return path_format("%s.options", registry->name);
}

void events_remember_options(Jobs *jobs, const Registry *registry, const json_t *options)
{
    json_auto_t *known = NULL;
    Problem problem;

    if (!records_get_note(jobs->records, options_note(registry).text, &known, &problem) ||
        !(json_equal(known, options) ||
          records_set_note(jobs->records, options_note(registry).text, options, &problem)))
        log_problem("store", &problem);
}

bool events_mark_start(Jobs *jobs, Problem *problem)
{
    const char *url = jobs->settings->mlflow_url;
    json_auto_t *note = NULL;

    if (!records_get_note(jobs->records, POLL_NOTE, &note, problem))
        return false;
    if (strcmp(text_member(note, "url"), url) == 0)
        return true;

    json_auto_t *fresh = json_pack("{ss sI}", "url", url, "since", (json_int_t)clock_unix_ms());
    return records_set_note(jobs->records, POLL_NOTE, fresh, problem);
}

typedef struct {
    Jobs *jobs;
    Client client;
    json_t *options; /* looked up when first needed */
    double duty_taken_at;
    Problem problem;
} Poll;

static bool take_duty(Poll *poll)
{
    poll->duty_taken_at = clock_seconds();
    return records_take_duty(poll->jobs->records, POLL_NOTE,
                             poll->jobs->settings->mlflow_poll_interval, &(Problem){0});
}

static bool keep_polling(void *context, const char *stage, double progress)
{
    Poll *poll = context;
    bool duty_is_fresh = clock_seconds() < poll->duty_taken_at + poll->jobs->settings->lease / 2;

    (void)stage, (void)progress;
    return !poll->jobs->draining && (duty_is_fresh || take_duty(poll));
}

/* The options that the missed event would have carried. */
static bool find_options(Poll *poll)
{
    if (poll->options)
        return true;

    json_auto_t *listed = json_array();
    if (mlflow_webhook_options(&poll->client, listed))
        poll->options = json_incref(listed);
    else if (!records_get_note(poll->jobs->records, options_note(&registry_mlflow).text,
                               &poll->options, &poll->problem))
        return false;
    poll->options = poll->options ? poll->options : json_array();
    return options_check(poll->options, &poll->problem);
}

static bool submit_if_missed(Poll *poll, const json_t *version)
{
    Event event;
    JobId earlier;
    Job job = {0};

    if (!mlflow_version_event(poll->jobs->settings, version, &event, &poll->problem))
        return poll->problem.code == PROBLEM_BAD_REQUEST;
    if (event.ignored)
        return true;

    json_auto_t *source = event.source;
    if (!records_find_event(poll->jobs->records, event.key.text, &earlier, &poll->problem))
        return false;
    if (*earlier.text || !find_options(poll))
        return *earlier.text;

    json_incref(source);
    bool ok = make_job(&job, &event, poll->options, &poll->problem) &&
              jobs_submit_once(poll->jobs, &job, event.key.text, &earlier, &poll->problem);
    if (ok && !*earlier.text)
        metrics_add(poll->jobs->metrics, METRIC_EVENTS, 1, registry_mlflow.name, "polled");
    job_clear(&job);
    return ok;
}

static bool catch_up(Poll *poll, json_t *note)
{
    json_auto_t *versions = json_array();
    json_int_t since = json_integer_value(json_object_get(note, "since"));
    json_int_t seen = json_integer_value(json_object_get(note, "seen"));

    if (!mlflow_recent_versions(&poll->client,
                                seen - OVERLAP_MS > since ? seen - OVERLAP_MS : since, versions,
                                &poll->problem))
        return false;
    for (size_t i = json_array_size(versions); i-- > 0;)
        if (!submit_if_missed(poll, json_array_get(versions, i)))
            return false;

    json_t *newest = json_object_get(json_array_get(versions, 0), "creation_timestamp");
    if (json_integer_value(newest) <= seen)
        return true;
    json_object_set(note, "seen", newest);
    return records_set_note(poll->jobs->records, POLL_NOTE, note, &poll->problem);
}

void events_poll_mlflow(void *context)
{
    Poll poll = {.jobs = context};
    json_auto_t *note = NULL;

    if (!take_duty(&poll))
        return;
    registry_find(poll.jobs->settings, registry_mlflow.name, &poll.client);
    poll.client.progress = progress_begin(keep_polling, &poll);
    if (!(records_get_note(poll.jobs->records, POLL_NOTE, &note, &poll.problem) &&
          catch_up(&poll, note)) &&
        poll.problem.code != PROBLEM_CANCELLED)
        log_problem("mlflow_poll", &poll.problem);
    client_close(&poll.client);
    json_decref(poll.options);
}
