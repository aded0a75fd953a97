/* onnxfuse migrate: copies a data directory into PostgreSQL and S3. A job's blob goes first, and
 * then its record with a mark that it has been copied, so it can be interrupted at any point. */
#include "server/cli/cli.h"
#include "server/jobs/pairing.h"
#include "server/jobs/system.h"

#include <curl/curl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE = 256 };

typedef struct {
    Jobs from;
    Records *records;
    Blobs *blobs;
    size_t copied, known, damaged;
} Migration;

static bool go_on(void *context, const char *stage, double progress)
{
    (void)context, (void)stage, (void)progress;
    return true;
}

static bool copy_blob(Migration *migration, Job *job, Problem *problem)
{
    Blobs *blobs = migration->blobs;
    Progress progress = progress_begin(go_on, NULL);

    if (job->state != JOB_SUCCEEDED)
        return job_is_finished(job) || blobs->save_upload(blobs, job, &progress, problem);

    job->attempt = 1;
    if (!job->manifest) /* it was stored without checksums */
        job->manifest = manifest_describe(job_path(blobs->settings, job->id, JOB_RESULT).text,
                                          &(uint64_t){0}, &progress, problem);
    return job->manifest && blobs->save_result(blobs, job, &progress, problem);
}

/* A job whose files are damaged is named and left behind. */
static bool copy_job(Migration *migration, JobId id, Problem *problem)
{
    Path mark = path_format("migrated:%s", id.text);
    JobId earlier;
    Job job;

    if (!records_find_event(migration->records, mark.text, &earlier, problem))
        return false;
    if (*earlier.text) {
        migration->known++;
        return true;
    }

    bool ok = records_get(migration->from.records, id, &job, problem);
    if (ok && copy_blob(migration, &job, problem)) {
        ok = records_import(migration->records, &job, mark.text, problem);
        migration->copied += ok;
    } else if ((ok = ok && problem->code == PROBLEM_IO_ERROR)) {
        fprintf(stderr, "onnxfuse: job %s is left out: %s\n", id.text, problem->detail);
        migration->damaged++;
    }
    job_clear(&job);
    return ok;
}

static bool copy_jobs(Migration *migration, Problem *problem)
{
    JobQuery query = {.listing = LIST_OLDEST_FIRST, .limit = PAGE};
    bool ok = true;

    for (size_t found = PAGE; ok && found == PAGE;) {
        JobList page;
        ok = records_list(migration->from.records, &query, &page, problem);
        for (size_t i = 0; ok && i < page.count; i++) {
            query.cursor = page.jobs[i].sequence;
            ok = copy_job(migration, page.jobs[i].id, problem);
        }
        found = page.count;
        job_list_free(&page);
    }
    return ok;
}

static int migrate(const Settings *shared)
{
    Settings local = *shared;
    Migration migration = {0};
    Problem problem;

    local.database_url = local.object_store = "";
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    bool ok = jobs_open(&migration.from, &local, &problem) &&
              (migration.blobs = blobs_in_bucket(&local, shared, &problem)) &&
              (migration.records = records_open(shared, &problem)) &&
              pairing_check(shared, migration.records, migration.blobs, &problem) &&
              records_copy_registry_state(migration.from.records, migration.records, &problem) &&
              copy_jobs(&migration, &problem);

    records_close(migration.records);
    if (migration.blobs)
        migration.blobs->close(migration.blobs);
    jobs_close(&migration.from);
    if (!ok)
        return cli_fail(&problem,
                        problem.code == PROBLEM_INVALID_OPTION ? EXIT_USAGE : EXIT_FAILED);
    printf("%zu jobs copied, %zu copied before, %zu left out\n", migration.copied, migration.known,
           migration.damaged);
    return migration.damaged ? EXIT_FAILED : EXIT_DONE;
}

static bool check_both_ends(const Settings *settings, Problem *problem)
{
    if (!*settings->database_url)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "migrate needs database_url and object_store");
    return access(PATH("%s/jobs.db", settings->data_dir), F_OK) == 0 ||
           FAIL(problem, PROBLEM_INVALID_OPTION, "data_dir '%s' has no jobs.db",
                settings->data_dir);
}

int cli_migrate(const Arguments *arguments)
{
    Settings settings;
    Problem problem;

    bool ok =
        cli_daemon_settings(arguments, &settings, &problem) && check_both_ends(&settings, &problem);
    int status = ok ? migrate(&settings) : cli_fail(&problem, EXIT_USAGE);
    settings_free(&settings);
    return status;
}
