/* Records and blobs, as two replicas use them. They are SQLite and a folder, unless the environment
 * has ONNXFUSE_DATABASE_URL and ONNXFUSE_OBJECT_STORE. Each test leaves no unfinished job. */
#include "server/jobs/blobs/blobs.h"
#include "server/jobs/blobs/crc32c.h"
#include "server/jobs/blobs/s3_address.h"
#include "server/jobs/records/records.h"
#include "support/clock.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <curl/curl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4, QUEUE = 24 };

static char folder[] = "/tmp/onnxfuse-store-XXXXXX";
static Settings settings;
static Records *one, *two;
static Blobs *blobs;
static _Thread_local Problem problem;

#define assert_works(call) assert_string_equal((call) ? "" : problem.detail, "")
#define assert_refused(call, why) assert_int_equal((call) ? PROBLEM_NONE : problem.code, why)

static const Claim any_upload = {.lane = LANE_UPLOADS, .alone = true};

static bool submit(Records *records, bool attached)
{
    Job job;
    bool ok = job_init(&job, json_pack("{ss}", "type", "upload"), &problem);

    job.attached = attached;
    ok = ok && records_reserve(records, &job, &problem) && records_enqueue(records, &job, &problem);
    job_clear(&job);
    return ok;
}

static bool finish(Records *records, Job *job, JobState state)
{
    job->state = state;
    return records_finish(records, job, &problem);
}

static atomic_int successes;

/* Half of the threads are one replica, and half the other. Returns how often they succeeded. */
static int race(void *(*work)(void *records))
{
    pthread_t threads[THREADS];

    successes = 0;
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, i % 2 ? one : two), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return successes;
}

static void *fill_the_queue(void *records)
{
    while (submit(records, false))
        successes++;
    return NULL;
}

static void *run_all(void *records)
{
    for (Job job; records_claim(records, &any_upload, &job, &problem); job_clear(&job))
        successes += job.attempt == 1 && finish(records, &job, JOB_SUCCEEDED);
    return NULL;
}

static void racing_replicas_keep_the_bound_and_run_each_job_once(void **state)
{
    (void)state;
    assert_int_equal(race(fill_the_queue), QUEUE);
    assert_refused(submit(one, false), PROBLEM_QUEUE_FULL);
    assert_int_equal(race(run_all), QUEUE);
}

static void *deliver_event(void *records)
{
    Job job;
    JobId earlier;

    if (job_init(&job, json_pack("{ss}", "type", "mlflow"), &problem) &&
        records_enqueue_event(records, &job, "event", &earlier, &problem))
        successes += *earlier.text ? 1 : 100;
    job_clear(&job);
    return NULL;
}

static void an_event_makes_one_job_in_its_own_lane(void **state)
{
    Job job;

    (void)state;
    assert_int_equal(race(deliver_event), 100 + THREADS - 1);
    assert_refused(records_claim(one, &any_upload, &job, &problem), PROBLEM_NOT_FOUND);
    assert_works(records_claim(one, &(Claim){.lane = LANE_REGISTRIES}, &job, &problem));
    assert_works(finish(one, &job, JOB_SUCCEEDED));
    job_clear(&job);
}

static void a_lost_lease_can_change_nothing(void **state)
{
    Job stale;
    Job fresh;
    JobList lapsed = {0};

    (void)state;
    assert_works(submit(one, false));
    settings.lease = 0.001;
    assert_works(records_claim(one, &any_upload, &stale, &problem));
    settings.lease = 3600;
    clock_sleep(0.01);
    assert_works(records_list(two, &(JobQuery){LIST_LAPSED, .limit = 9}, &lapsed, &problem));
    assert_int_equal(lapsed.count, 1);
    assert_works(records_reclaim(two, lapsed.jobs, &problem));
    job_list_free(&lapsed);

    /* On its own, a daemon now runs it alone. The same replica takes it, as another attempt. */
    bool shared = *settings.database_url;
    if (!shared)
        assert_refused(records_claim(one, &(Claim){0}, &fresh, &problem), PROBLEM_NOT_FOUND);
    assert_works(records_claim(one, &(Claim){.alone = !shared}, &fresh, &problem));
    assert_int_equal(records_suspect(one, &fresh), !shared);
    assert_refused(records_reclaim(two, &fresh, &problem), PROBLEM_NOT_FOUND);
    assert_refused(records_renew_run(one, &stale, &problem), PROBLEM_NOT_FOUND);
    assert_refused(records_put_back(one, &stale, &problem), PROBLEM_NOT_FOUND);
    assert_refused(finish(one, &stale, JOB_FAILED), PROBLEM_NOT_FOUND);
    assert_refused(finish(two, &fresh, JOB_FAILED), PROBLEM_NOT_FOUND);

    assert_works(finish(one, &fresh, JOB_SUCCEEDED));
    assert_works(finish(one, &fresh, JOB_FAILED)); /* a repeat finds the first outcome */
    assert_int_equal(fresh.state, JOB_SUCCEEDED);
    assert_int_equal(fresh.crashes, 1);
    job_clear(&stale);
    job_clear(&fresh);
}

static void an_attached_job_stays_with_its_replica_and_any_can_end_it(void **state)
{
    Job job;
    Job ended;

    (void)state;
    assert_works(submit(one, true));
    assert_refused(records_claim(two, &any_upload, &job, &problem), PROBLEM_NOT_FOUND);
    assert_works(records_claim(one, &(Claim){.attached_only = true}, &job, &problem));
    assert_refused(records_delete(two, job.id, &ended, &problem), PROBLEM_NOT_FOUND);
    assert_works(records_cancel(two, job.id, "it's {now}; --", &ended, &problem));
    assert_string_equal(ended.error.detail, "it's {now}; --");
    job_clear(&ended);
    assert_refused(finish(one, &job, JOB_SUCCEEDED), PROBLEM_NOT_FOUND);

    assert_works(records_delete(two, job.id, &ended, &problem));
    assert_works(records_mark_pruned(two, &ended, &problem));
    job_clear(&ended);
    assert_refused(records_get(one, job.id, &ended, &problem), PROBLEM_NOT_FOUND);
    job_clear(&job);
}

static bool go_on(void *context, const char *stage, double progress)
{
    (void)context, (void)stage, (void)progress;
    return true;
}

/* Files that end before, on and after a block's edge. */
static const size_t sizes[] = {0, 1, BLOB_BLOCK - 1, BLOB_BLOCK, 0, 2 * BLOB_BLOCK + 7};
static char content[4 * BLOB_BLOCK + 7];
static Job stored = {.id = {"0123456789abcdef01234567"}, .attempt = 1, .state = JOB_SUCCEEDED};

static void write_result(const char *result)
{
    unsigned seed = 1;

    for (size_t i = 0; i < sizeof content; i++)
        content[i] = (char)rand_r(&seed);
    for (size_t i = 0, offset = 0; i < COUNT(sizes); offset += sizes[i++]) {
        int file = files_create(PATH("%s/%zu/\xff%%41", result, i));
        assert_true(files_write_all(file, content + offset, sizes[i]) && close(file) == 0);
    }
}

static void *read_ranges(void *unused)
{
    Reader *reader = blobs->open_result(blobs, &stored, &problem);
    char *buffer = malloc(sizeof content);
    unsigned seed = (unsigned)gettid();
    bool same = reader && buffer;

    for (int i = 0; same && i < 50; i++) {
        size_t offset = (size_t)rand_r(&seed) % sizeof content;
        size_t size = (size_t)rand_r(&seed) % sizeof content + 1;
        offset -= i % 2 ? offset % BLOB_BLOCK : 0;
        size_t got = reader_read(reader, offset, buffer, size, &problem);
        same = got > 0 && got <= size && memcmp(buffer, content + offset, got) == 0;
    }
    successes += same;
    free(buffer);
    reader_close(reader);
    return unused;
}

static void a_result_reads_back_in_any_range_until_it_is_pruned(void **state)
{
    Path result = job_path(&settings, stored.id, JOB_RESULT);
    Progress progress = progress_begin(go_on, NULL);
    Manifest manifest;

    (void)state;
    stored.source = json_pack("{ss}", "type", "upload");
    write_result(result.text);
    assert_works(stored.manifest =
                     manifest_describe(result.text, &stored.bytes, &progress, &problem));
    assert_works(manifest_parse(stored.manifest, &manifest, &problem));
    assert_int_equal(manifest_range_crc(&manifest, 0, stored.bytes),
                     crc32c(content, sizeof content));
    assert_int_equal(manifest.file_crcs[2], crc32c(content + 1, sizes[2]));
    manifest_clear(&manifest);

    assert_works(blobs->save_result(blobs, &stored, &progress, &problem));
    blobs->clear_scratch(blobs, stored.id);
    assert_works(blobs->prune(blobs, &stored, &problem));
    assert_int_equal(race(read_ranges), THREADS);
    stored.deleted = true;
    assert_works(blobs->prune(blobs, &stored, &problem));
    assert_int_equal(race(read_ranges), 0);
    job_clear(&stored);
}

static void assert_url(char *store, char *endpoint, const char *url)
{
    S3Address address;

    assert_works(
        s3_locate(&(Settings){.object_store = store, .s3_endpoint = endpoint}, &address, &problem));
    assert_string_equal(address.url.text, url);
}

/* It calls nobody. */
static void a_bucket_is_at_amazon_only_where_no_endpoint_is_named(void **state)
{
    (void)state;
    unsetenv("AWS_ENDPOINT_URL");
    unsetenv("AWS_ENDPOINT_URL_S3");
    setenv("AWS_REGION", "cn-north-1", true);
    assert_url("s3://a/b", "", "https://a.s3.cn-north-1.amazonaws.com.cn");
    setenv("AWS_REGION", "eu-west-1", true);
    assert_url("s3://a.b", "", "https://s3.eu-west-1.amazonaws.com/a.b");

    setenv("AWS_ENDPOINT_URL", "http://all.invalid/", true);
    assert_url("s3://a/b", "", "http://all.invalid/a");
    setenv("AWS_ENDPOINT_URL_S3", "http://s3.invalid", true);
    assert_url("s3://a/b", "", "http://s3.invalid/a");
    assert_url("s3://a/b", "http://set.invalid", "http://set.invalid/a");
    setenv("AWS_ENDPOINT_URL_S3", "s3.invalid", true);
    assert_refused(s3_locate(&(Settings){.object_store = "s3://a", .s3_endpoint = ""},
                             &(S3Address){0}, &problem),
                   PROBLEM_INVALID_OPTION);
    setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", true);
    assert_url("s3://a", "", "https://a.s3.eu-west-1.amazonaws.com");
}

static int open_stores(void **state)
{
    (void)state;
    curl_global_init(CURL_GLOBAL_DEFAULT);
    assert_non_null(mkdtemp(folder));
    assert_works(settings_load(&settings, NULL, &problem) &&
                 settings_set(&settings, "data_dir", folder, &problem));
    settings.max_queue = QUEUE;
    assert_works(one = records_open(&settings, &problem));
    assert_works(two = records_open(&settings, &problem));
    assert_works(blobs = *settings.object_store ? blobs_in_bucket(&settings, &settings, &problem)
                                                : blobs_in_folder(&settings, &problem));
    return 0;
}

static int close_stores(void **state)
{
    (void)state;
    blobs->close(blobs);
    records_close(one);
    records_close(two);
    settings_free(&settings);
    files_remove_tree(folder);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(racing_replicas_keep_the_bound_and_run_each_job_once),
        cmocka_unit_test(an_event_makes_one_job_in_its_own_lane),
        cmocka_unit_test(a_lost_lease_can_change_nothing),
        cmocka_unit_test(an_attached_job_stays_with_its_replica_and_any_can_end_it),
        cmocka_unit_test(a_result_reads_back_in_any_range_until_it_is_pruned),
        cmocka_unit_test(a_bucket_is_at_amazon_only_where_no_endpoint_is_named),
    };
    return cmocka_run_group_tests(tests, open_stores, close_stores);
}
