/* Reading jobs, and what they take. */
#include "server/jobs/records/script.h"

#include <stdlib.h>

bool records_get(Records *records, JobId id, Job *job, Problem *problem)
{
    *job = (Job){0};
    return script_run_on_job(records, SQL_READ, "SELECT" WHOLE_ROW "FROM jobs WHERE id = {id}",
                             row_of_id(id), job, problem);
}

#define SELECT_JOBS "SELECT" BRIEF_ROW "FROM jobs WHERE"
#define BY_FINISH "AND deleted = 0 ORDER BY finished_at, sequence LIMIT {limit}"
#define DELIVERED " stage = 'delivered' "

/* A job that finished before the clock was set back has finished in the future, or was created
 * after one that arrived later. Its turn comes ahead of all later arrivals. */
#define TURN                                                                     \
    " CASE WHEN finished_at > {now} OR created_at > min(created_at) OVER later " \
    "THEN min(finished_at) OVER later ELSE finished_at END AS turn "

/* In the order of finishing. Only the first arrivals count, so that a long table is not sorted. */
#define OLDEST(condition)                                                                        \
    "WITH arrivals AS (SELECT sequence, created_at, finished_at FROM jobs "                      \
    "WHERE deleted = 0 AND" condition "ORDER BY sequence LIMIT 1000), "                          \
    "turns AS (SELECT sequence," TURN "FROM arrivals WINDOW later AS (ORDER BY sequence DESC)) " \
    "SELECT" BRIEF_ROW "FROM jobs JOIN turns USING (sequence) "                                  \
    "ORDER BY turn, sequence LIMIT {limit}"

static const char *const listings[] = {
    [LIST_NEWEST_FIRST] = SELECT_JOBS SHOWN "AND sequence < {cursor} AND state = "
                                            "coalesce({state}, state) "
                                            "ORDER BY sequence DESC LIMIT {limit}",
    [LIST_OLDEST_FIRST] =
        SELECT_JOBS SHOWN "AND sequence > {cursor} ORDER BY sequence LIMIT {limit}",
    [LIST_OLDEST_RESULTS] = OLDEST(" state = 'succeeded' "),
    [LIST_OLDEST_FAILURES] = OLDEST(" state IN ('failed', 'cancelled') "),
    [LIST_OLDEST_DELIVERED] = OLDEST(DELIVERED),
    [LIST_EXPIRED] = SELECT_JOBS " finished_at BETWEEN 1 AND {now} - {keep_jobs} " BY_FINISH,
    [LIST_LAPSED] = SELECT_JOBS LAPSED "ORDER BY sequence LIMIT {limit}",
    [LIST_TO_PRUNE] = "UPDATE jobs SET lease_until = {now} + {grace} WHERE sequence IN (SELECT "
                      "sequence FROM jobs WHERE finished_at > 0 AND (pruned = 0 OR deleted = 1) "
                      "AND lease_until <= {now} ORDER BY sequence LIMIT {limit} {skip_locked}) "
                      "RETURNING" BRIEF_ROW,
};

bool records_list(Records *records, const JobQuery *query, JobList *list, Problem *problem)
{
    bool from_newest = query->listing == LIST_NEWEST_FIRST && !query->cursor;
    json_auto_t *rows = NULL;

    *list = (JobList){0};
    bool ok =
        script_run(records, query->listing == LIST_TO_PRUNE ? SQL_WRITE : SQL_READ,
                   listings[query->listing],
                   json_pack("{sI sI ss*}", "cursor",
                             (json_int_t)(from_newest ? INT64_MAX : query->cursor), "limit",
                             (json_int_t)query->limit, "state", query->state),
                   &rows, problem) &&
        ((list->jobs = calloc(json_array_size(rows) + 1, sizeof(Job))) || FAIL_MEMORY(problem));
    for (size_t i = 0; ok && i < json_array_size(rows); i++)
        ok = row_to_job(json_array_get(rows, i), &list->jobs[list->count++], problem);
    if (!ok)
        job_list_free(list);
    return ok;
}

void job_list_free(JobList *list)
{
    for (size_t i = 0; i < list->count; i++)
        job_clear(&list->jobs[i]);
    free(list->jobs);
    *list = (JobList){0};
}

bool records_totals(Records *records, Totals *totals, Problem *problem)
{
    json_auto_t *rows = NULL;
    bool ok =
        script_run(records, SQL_READ,
                   "SELECT (SELECT count(*) FROM jobs WHERE finished_at = 0 AND state = 'queued') "
                   "AS queued, CAST(sum(bytes) AS BIGINT) AS bytes FROM jobs WHERE finished_at > 0",
                   json_object(), &rows, problem);

    totals->queued = (uint64_t)row_integer(json_array_get(rows, 0), "queued");
    totals->stored_bytes = (uint64_t)row_integer(json_array_get(rows, 0), "bytes");
    return ok;
}

bool records_usage(Records *records, Usage *usage, Problem *problem)
{
    json_auto_t *rows = NULL;
    bool ok = script_run(
        records, SQL_READ,
        "SELECT CAST(sum(bytes) FILTER (WHERE state = 'succeeded') AS BIGINT) AS results, "
        "CAST(sum(bytes) FILTER (WHERE state <> 'succeeded') AS BIGINT) AS failures, "
        "CAST(sum(bytes) FILTER (WHERE attached = 1 AND" DELIVERED ") AS BIGINT) AS delivered "
        "FROM jobs WHERE finished_at > 0",
        json_object(), &rows, problem);
    const json_t *row = json_array_get(rows, 0);

    *usage = (Usage){.results = (uint64_t)row_integer(row, "results"),
                     .failures = (uint64_t)row_integer(row, "failures"),
                     .delivered = (uint64_t)row_integer(row, "delivered")};
    return ok;
}

/* A finished job shows no stage, so that column is free to say it. */
bool records_mark_delivered(Records *records, JobId id, Problem *problem)
{
    return script_run(records, SQL_WRITE, "UPDATE jobs SET" DELIVERED "WHERE id = {id}",
                      row_of_id(id), NULL, problem);
}
