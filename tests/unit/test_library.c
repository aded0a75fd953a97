/* The contract of the public header. */
#include "tests/unit/support.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXTERNAL FIXTURE("bart-encoder.t457-sdpa-external")

/* Runs the job into the scratch folder, which a failure must leave empty. */
static OnnxfuseError run(OnnxfuseJob job)
{
    Path output = scratch_path("out.onnx");
    OnnxfuseResult result;
    OnnxfuseError error;
    job.input = job.input ? job.input : EXTERNAL;
    job.output = job.output ? job.output : output.text;
    OnnxfuseStatus status = onnxfuse_optimize(&job, &result, &error);
    assert_int_equal(status, error.status);
    assert_int_equal(status == ONNXFUSE_OK, result.report != NULL);
    assert_int_equal(status == ONNXFUSE_OK, !*error.detail);
    assert_int_equal(scratch_clear(), status == ONNXFUSE_OK ? 1 + result.external_data : 0);
    free(result.report);
    return error;
}

typedef struct {
    int calls, cancel_at;
    double progress;
    char stages[64];
} Watcher;

static bool watch(void *context, const char *stage, double progress)
{
    Watcher *watcher = context;
    size_t length = strlen(watcher->stages);
    assert_true(watcher->progress <= progress && progress <= 1);
    watcher->progress = progress;
    if (!strstr(watcher->stages, stage))
        snprintf(watcher->stages + length, sizeof watcher->stages - length, "%s ", stage);
    return ++watcher->calls != watcher->cancel_at;
}

static void progress_runs_through_the_stages_to_one(void **state)
{
    (void)state;
    Watcher watcher = {0};
    OnnxfuseJob job = {.durable = true, .on_progress = watch, .context = &watcher};
    assert_int_equal(run(job).status, ONNXFUSE_OK);
    assert_string_equal(watcher.stages, "load optimize write ");
    assert_true(watcher.progress == 1);
}

static void options_that_run_the_model_are_refused(void **state)
{
    static const char *const pairs[][2] = {
        {"verify", "require"}, {"tune", "on"},    {"repair", "on"},   {"tolerance", "0.1"},
        {"calibrate", "on"},   {"verify", "off"}, {"verify", "auto"}, {"tune", "off"}};
    (void)state;
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        OnnxfuseOptions *options = onnxfuse_options_new();
        OnnxfuseError error;
        assert_int_equal(onnxfuse_options_set(options, pairs[i][0], pairs[i][1], &error),
                         ONNXFUSE_OK);
        error = run((OnnxfuseJob){.options = options});
        assert_int_equal(error.status, i < 5 ? ONNXFUSE_INVALID_OPTION : ONNXFUSE_OK);
        assert_true(i >= 5 || strstr(error.detail, pairs[i][0]));
        onnxfuse_options_free(options);
    }
}

static char *report_with(const char *name, const char *value)
{
    Path output = scratch_path("out.onnx");
    OnnxfuseOptions *options = onnxfuse_options_new();
    OnnxfuseJob job = {.input = EXTERNAL, .output = output.text, .options = options};
    OnnxfuseResult result;
    OnnxfuseError error;
    assert_int_equal(onnxfuse_options_set(options, name, value, &error), ONNXFUSE_OK);
    assert_int_equal(onnxfuse_optimize(&job, &result, &error), ONNXFUSE_OK);
    onnxfuse_options_free(options);
    return result.report;
}

static void a_report_serves_as_a_plan(void **state)
{
    (void)state;
    char *first = report_with("disable", "gelu");
    char *second = report_with("plan", scratch_write("report.json", first, strlen(first)).text);
    assert_non_null(strstr(strstr(first, "\"plan\""), "\"gelu\""));
    assert_string_equal(strstr(first, "\"plan\""), strstr(second, "\"plan\""));
    free(first);
    free(second);
    scratch_clear();
}

static void a_job_can_be_cancelled_at_every_report(void **state)
{
    (void)state;
    for (int cancel_at = 1;; cancel_at++) {
        Watcher watcher = {.cancel_at = cancel_at};
        OnnxfuseStatus status =
            run((OnnxfuseJob){.on_progress = watch, .context = &watcher}).status;
        if (status == ONNXFUSE_OK) {
            assert_int_equal(watcher.calls, cancel_at - 1);
            return;
        }
        assert_int_equal(status, ONNXFUSE_CANCELLED);
        assert_int_equal(watcher.calls, cancel_at);
    }
}

static void each_limit_has_its_status(void **state)
{
    (void)state;
    assert_int_equal(run((OnnxfuseJob){.max_seconds = 1e-9}).status, ONNXFUSE_TIME_LIMIT);
    OnnxfuseError error = run((OnnxfuseJob){.max_nodes = 10});
    assert_int_equal(error.status, ONNXFUSE_MODEL_LIMIT);
    assert_non_null(strstr(error.detail, "limit of 10 nodes"));
    uint64_t bytes = 1;
    while ((error = run((OnnxfuseJob){.max_memory = bytes})).status == ONNXFUSE_MEMORY_LIMIT)
        bytes += bytes / 2 + 1;
    assert_int_equal(error.status, ONNXFUSE_OK);
    assert_in_range(bytes, 1 << 16, 16 << 20);
}

static void paths_that_cannot_be_used_are_errors(void **state)
{
    (void)state;
    Path absent = scratch_path("absent/model.onnx"), folder = scratch_path(".");
    assert_int_equal(run((OnnxfuseJob){.input = absent.text}).status, ONNXFUSE_IO_ERROR);
    assert_int_equal(run((OnnxfuseJob){.input = folder.text}).status, ONNXFUSE_INVALID_MODEL);
    assert_int_equal(run((OnnxfuseJob){.output = absent.text}).status, ONNXFUSE_IO_ERROR);
    assert_int_equal(run((OnnxfuseJob){.output = folder.text}).status, ONNXFUSE_IO_ERROR);
}

static void options_are_checked_and_canonical(void **state)
{
    (void)state;
    OnnxfuseOptions *options = onnxfuse_options_new();
    OnnxfuseError error;
    assert_string_equal(onnxfuse_options_get(options, "target"), "cpu");
    assert_int_equal(onnxfuse_options_set(options, "target", "CUDA", &error), ONNXFUSE_OK);
    assert_int_equal(onnxfuse_options_set(options, "target", NULL, &error),
                     ONNXFUSE_INVALID_OPTION);
    assert_int_equal(onnxfuse_options_set(options, "speed", "1", &error), ONNXFUSE_INVALID_OPTION);
    assert_string_equal(onnxfuse_options_get(options, "target"), "cuda");
    assert_null(onnxfuse_options_get(options, "dim"));
    assert_int_equal(onnxfuse_options_set(options, "force", "gelu", &error), ONNXFUSE_OK);
    assert_int_equal(onnxfuse_options_set(options, "disable", "gelu", &error), ONNXFUSE_OK);
    assert_int_equal(run((OnnxfuseJob){.options = options}).status, ONNXFUSE_INVALID_OPTION);
    onnxfuse_options_free(options);
}

static void count_data_file(void *count, const char *location)
{
    assert_string_equal(location, "model.onnx.data");
    ++*(int *)count;
}

static void each_data_file_is_listed_once(void **state)
{
    (void)state;
    OnnxfuseError error;
    int count = 0;
    assert_int_equal(
        onnxfuse_job_data_files(&(OnnxfuseJob){.input = EXTERNAL}, count_data_file, &count, &error),
        ONNXFUSE_OK);
    assert_int_equal(count, 1);
}

typedef struct {
    Path output;
    OnnxfuseResult result;
    pthread_t thread;
} Worker;

static void *work(void *context)
{
    Worker *worker = context;
    OnnxfuseJob job = {.input = EXTERNAL, .output = worker->output.text};
    onnxfuse_optimize(&job, &worker->result, &(OnnxfuseError){0});
    return NULL;
}

static void jobs_run_side_by_side(void **state)
{
    (void)state;
    Worker workers[] = {{.output = scratch_path("a")},
                        {.output = scratch_path("b")},
                        {.output = scratch_path("c")}};
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        assert_non_null(strstr(workers[i].result.summary, "fused"));
        assert_string_equal(workers[i].result.summary, workers[0].result.summary);
        free(workers[i].result.report);
    }
    assert_int_equal(scratch_clear(), 2 * COUNT_OF(workers));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(progress_runs_through_the_stages_to_one),
        cmocka_unit_test(a_report_serves_as_a_plan),
        cmocka_unit_test(a_job_can_be_cancelled_at_every_report),
        cmocka_unit_test(options_that_run_the_model_are_refused),
        cmocka_unit_test(each_limit_has_its_status),
        cmocka_unit_test(paths_that_cannot_be_used_are_errors),
        cmocka_unit_test(options_are_checked_and_canonical),
        cmocka_unit_test(each_data_file_is_listed_once),
        cmocka_unit_test(jobs_run_side_by_side),
    };
    return cmocka_run_group_tests(tests, scratch_create, scratch_remove);
}
