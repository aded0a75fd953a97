/* Opening the records, and running a script on them. */
#include "server/jobs/records/script.h"

#include <stdlib.h>

Records *records_open(const Settings *settings, Problem *problem)
{
    Records *records = malloc(sizeof *records);
    if (!records) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *records = (Records){.settings = settings, .shared = *settings->database_url};
    if (job_id_draw(&records->replica, problem))
        records->sql = records->shared
                           ? postgres_open(settings->database_url, problem)
                           : sqlite_open(PATH("%s/jobs.db", settings->data_dir), problem);
    if (records->sql)
        return records;
    free(records);
    return NULL;
}

void records_close(Records *records)
{
    if (records)
        sql_close(records->sql);
    free(records);
}

void records_hurry(Records *records)
{
    patience_hurry(&records->sql->patience);
}

static json_int_t milliseconds(double seconds)
{
    return (json_int_t)(seconds * 1000);
}

bool script_run(Records *records, SqlMode mode, const char *script, json_t *values, json_t **rows,
                Problem *problem)
{
    const Settings *settings = records->settings;
    json_int_t lease = milliseconds(settings->lease);
    json_t *all =
        json_pack("{ss sb sI sI sI sI}", "owner", records->replica.text, "shared", records->shared,
                  "lease", lease, "grace", records->shared ? lease : 0, "max_queue",
                  (json_int_t)settings->max_queue, "keep_jobs", milliseconds(settings->keep_jobs));

    if (json_object_update_new(all, values) != 0) {
        json_decref(all);
        all = NULL;
    }
    return sql_run(records->sql, mode, script, all, rows, problem);
}

bool script_run_on_job(Records *records, SqlMode mode, const char *script, json_t *values, Job *job,
                       Problem *problem)
{
    json_auto_t *rows = NULL;
    JobId id;

    text_copy(id.text, sizeof id.text, text_member(values, "id"));
    if (!script_run(records, mode, script, values, &rows, problem))
        return false;
    if (json_array_size(rows) == 0)
        return job_fail_missing(id, problem);
    if (job)
        job_clear(job);
    return !job || row_to_job(json_array_get(rows, 0), job, problem);
}

bool records_probe(Records *records, Problem *problem)
{
    return script_run(records, SQL_WRITE, "DELETE FROM jobs WHERE id = ''", json_object(), NULL,
                      problem);
}
