/* Each change of a job's state, as a compare-and-set. */
#include "server/jobs/records/script.h"

#include <inttypes.h>
#include <string.h>

#define LANE_HAS_ROOM                                                                             \
    "(SELECT count(*) FROM jobs WHERE finished_at = 0 AND state <> 'running' AND lane = {lane}) " \
    "< {max_queue}"
#define THIS_RUN " id = {id} AND attempt = {attempt} AND owner = {owner} "
#define END_AS_CANCELLED                                                                      \
    "UPDATE jobs SET state = 'cancelled', owner = '', finished_at = {now}, manifest = NULL, " \
    "error_code = 'cancelled', error_detail = {why}, "
#define CANCEL END_AS_CANCELLED "lease_until = {now} + {grace} "
/* The record waits longer, for an upload that a stalled replica may yet complete. */
#define ABANDON END_AS_CANCELLED "deleted = 1, lease_until = {now} + 5 * {grace} "
#define REQUEUE "UPDATE jobs SET state = 'queued', owner = '', started_at = 0, progress = 0 "

/* On one machine a power cut ends the daemon too, and with it the need for such a change. */
static SqlMode durable_if_shared(const Records *records)
{
    return records->shared ? SQL_DURABLE : SQL_WRITE;
}

static SqlMode mode_for(const Records *records, const Job *job)
{
    return job->attached ? durable_if_shared(records) : SQL_DURABLE;
}

static bool fail_full(const Records *records, Problem *problem)
{
    return FAIL(problem, PROBLEM_QUEUE_FULL,
                "the queue holds its limit of %" PRIu64
                " jobs; try again shortly, or raise max_queue",
                records->settings->max_queue);
}

/* Durable where it is all that will ever name the upload in the bucket. */
bool records_reserve(Records *records, const Job *job, Problem *problem)
{
    return script_run_on_job(
               records, durable_if_shared(records),
               "{take_turns};"
               "INSERT INTO jobs (id, source, options, attached, lane, created_at, state, "
               "pruned, owner, lease_until) SELECT {id}, {source}, {options}, {attached}, "
               "{lane}, 0, 'receiving', 0, {owner}, {now} + {lease} WHERE " LANE_HAS_ROOM
               " RETURNING id",
               row_from_job(job), NULL, problem) ||
           (problem->code == PROBLEM_NOT_FOUND && fail_full(records, problem));
}

bool records_enqueue(Records *records, Job *job, Problem *problem)
{
    return script_run_on_job(
        records, mode_for(records, job),
        "UPDATE jobs SET state = 'queued', sequence = {next_sequence}, created_at = "
        "{now}, lease_until = {now} + {lease}, manifest = {manifest} WHERE id = {id} "
        "AND state = 'receiving' RETURNING" BRIEF_ROW,
        row_from_job(job), job, problem);
}

bool records_abandon(Records *records, JobId id, Problem *problem)
{
    return script_run_on_job(records, SQL_WRITE,
                             ABANDON "WHERE id = {id} AND state = 'receiving' RETURNING id",
                             row_of_id(id), NULL, problem);
}

bool records_enqueue_event(Records *records, Job *job, const char *event, JobId *earlier,
                           Problem *problem)
{
    json_auto_t *rows = NULL;

    *earlier = (JobId){0};
    if (!script_run(
            records, SQL_DURABLE,
            "{take_turns};"
            "INSERT INTO jobs (id, source, options, attached, lane, created_at, state, pruned) "
            "SELECT {id}, {source}, {options}, 0, {lane}, {now}, 'queued', 0 WHERE " LANE_HAS_ROOM
            " AND NOT EXISTS (SELECT 1 FROM events WHERE name = {event});"
            "INSERT INTO events SELECT {event}, id FROM jobs WHERE id = {id};"
            "SELECT job, created_at FROM events LEFT JOIN jobs ON id = job WHERE name = {event}",
            row_with_event(job, event), &rows, problem))
        return false;

    const json_t *row = json_array_get(rows, 0);
    if (strcmp(text_member(row, "job"), job->id.text) == 0)
        job->created_at = row_integer(row, "created_at");
    else
        text_copy(earlier->text, sizeof earlier->text, text_member(row, "job"));
    return row || fail_full(records, problem);
}

bool records_find_event(Records *records, const char *event, JobId *job, Problem *problem)
{
    json_auto_t *rows = NULL;
    bool ok = script_run(records, SQL_READ, "SELECT job FROM events WHERE name = {event}",
                         json_pack("{ss}", "event", event), &rows, problem);

    text_copy(job->text, sizeof job->text, text_member(json_array_get(rows, 0), "job"));
    return ok;
}

static int crashes_of_a_suspect(const Records *records)
{
    return records->shared ? 2 : 1;
}

bool records_suspect(const Records *records, const Job *job)
{
    return job->crashes >= crashes_of_a_suspect(records);
}

#define CLAIM_FIRST                                                                             \
    "UPDATE jobs SET state = 'running', owner = {owner}, attempt = attempt + 1, started_at = "  \
    "{now}, lease_until = {now} + {lease}, stage = 'start' WHERE sequence = (SELECT sequence "  \
    "FROM jobs WHERE finished_at = 0 AND state = 'queued' AND lane = {lane} AND (attached = 1 " \
    "AND owner = {owner} OR attached = 0 AND {attached_only} = 0) "
#define IN_LINE " ORDER BY sequence LIMIT 1 {skip_locked}) "
#define MAY_START " (crashes < {suspect} OR {alone} = 1) "
#define OVERDUE " lease_until + 10 * {lease} < {now} "

bool records_claim(Records *records, const Claim *claim, Job *job, Problem *problem)
{
    const char *script = records->shared ? CLAIM_FIRST "AND (" MAY_START "OR" OVERDUE ")" IN_LINE
                                                       "RETURNING" WHOLE_ROW
                                         : CLAIM_FIRST IN_LINE "AND" MAY_START
                                                               "RETURNING" WHOLE_ROW;

    *job = (Job){0};
    return script_run_on_job(records, durable_if_shared(records), script,
                             json_pack("{si sb sb si}", "lane", (int)claim->lane, "attached_only",
                                       claim->attached_only, "alone", claim->alone, "suspect",
                                       crashes_of_a_suspect(records)),
                             job, problem);
}

bool records_renew_run(Records *records, const Job *job, Problem *problem)
{
    return script_run_on_job(
        records, SQL_WRITE,
        "UPDATE jobs SET lease_until = {now} + {lease}, stage = {stage}, progress = "
        "{progress} WHERE" THIS_RUN "AND state = 'running' RETURNING id",
        row_from_job(job), NULL, problem);
}

/* The owner stays, so that a repeat finds its own work. A daemon on its own needs no reminder to
 * prune: should it die first, its next start sweeps. */
bool records_finish(Records *records, Job *job, Problem *problem)
{
    return script_run_on_job(
        records, mode_for(records, job),
        "UPDATE jobs SET state = {state}, finished_at = {now}, lease_until = {now} + {grace}, "
        "bytes = {bytes}, error_code = {error_code}, error_detail = {error_detail}, summary = "
        "{summary}, file = {file}, publication = {publication}, report = {report}, manifest = "
        "{manifest}, progress = 0, pruned = 1 - {shared} WHERE" THIS_RUN "AND state = 'running';"
        "SELECT" WHOLE_ROW "FROM jobs WHERE" THIS_RUN,
        row_from_job(job), job, problem);
}

bool records_put_back(Records *records, const Job *job, Problem *problem)
{
    return script_run_on_job(records, SQL_DURABLE,
                             REQUEUE "WHERE" THIS_RUN "AND state = 'running' RETURNING id",
                             row_from_job(job), NULL, problem);
}

#define COUNT_CRASH ", crashes = crashes + 1 "
#define IF_STILL_LAPSED "WHERE id = {id} AND state = {state} AND" LAPSED "RETURNING" BRIEF_ROW

bool records_reclaim(Records *records, Job *job, Problem *problem)
{
    const char *script = job->state == JOB_RECEIVING ? ABANDON IF_STILL_LAPSED
                         : job->attached             ? CANCEL COUNT_CRASH IF_STILL_LAPSED
                                                     : REQUEUE COUNT_CRASH IF_STILL_LAPSED;

    return script_run_on_job(records, SQL_DURABLE, script,
                             json_pack("{ss ss ss}", "id", job->id.text, "state",
                                       job_state_name(job->state), "why",
                                       "the daemon stopped while the client waited"),
                             job, problem);
}

bool records_renew_hold(Records *records, JobId id, Problem *problem)
{
    return script_run(
        records, SQL_WRITE,
        "UPDATE jobs SET lease_until = {now} + {lease} WHERE id = {id} AND (finished_at > 0 "
        "AND {shared} = 1 OR finished_at = 0 AND state <> 'running' AND owner = {owner})",
        row_of_id(id), NULL, problem);
}

bool records_cancel(Records *records, JobId id, const char *why, Job *job, Problem *problem)
{
    *job = (Job){0};
    return script_run_on_job(records, SQL_WRITE,
                             CANCEL "WHERE id = {id} AND finished_at = 0 AND" SHOWN
                                    "RETURNING" BRIEF_ROW,
                             json_pack("{ss ss}", "id", id.text, "why", why), job, problem);
}

bool records_delete(Records *records, JobId id, Job *job, Problem *problem)
{
    *job = (Job){0};
    return script_run_on_job(
        records, SQL_DURABLE,
        "UPDATE jobs SET deleted = 1, bytes = 0, lease_until = {now} + {grace} WHERE "
        "id = {id} AND finished_at > 0 AND deleted = 0 RETURNING" BRIEF_ROW,
        row_of_id(id), job, problem);
}

bool records_mark_pruned(Records *records, const Job *job, Problem *problem)
{
    if (job->pruned && !job->deleted)
        return true;
    return script_run(records, SQL_WRITE,
                      job->deleted ? "DELETE FROM jobs WHERE id = {id}"
                                   : "UPDATE jobs SET pruned = 1 WHERE id = {id}",
                      row_of_id(job->id), NULL, problem);
}

bool records_end_leases(Records *records, Problem *problem)
{
    return script_run(records, SQL_WRITE, "UPDATE jobs SET lease_until = 0 WHERE finished_at = 0",
                      json_object(), NULL, problem);
}

bool records_delete_attached(Records *records, Problem *problem)
{
    return script_run(
        records, SQL_DURABLE,
        "UPDATE jobs SET state = 'cancelled', finished_at = {now}, deleted = 1, bytes = 0 "
        "WHERE attached = 1",
        json_object(), NULL, problem);
}
