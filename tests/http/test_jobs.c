/* A job's life: submitting, waiting, listing, fetching, cancelling, expiry and shutdown. */
#include "harness.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static Response delete_job(const char *job)
{
    return request("DELETE", job, NULL, (Bytes){0});
}

/* A client that waits on POST /optimize. `job` gets its job's path. */
static int start_waiting_client(Bytes body, const char *state, const char **job)
{
    int client =
        raw_open(format("POST /optimize HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
                        "Content-Length: %zu\r\n\r\n",
                        body.size));
    json_t *listed;

    raw_send(client, body);
    AWAIT((listed = json_array_get(
               json_object_get(get(format("/jobs?state=%s", state)).json, "jobs"), 0)));
    *job = format("/jobs/%s", member(listed, "id"));
    return client;
}

static void runs_a_job_to_its_result(void **state)
{
    (void)state;
    start_daemon(NULL);
    Response accepted = post("/jobs", model());
    assert_int_equal(accepted.status, 202);
    assert_string_equal(member(accepted.json, "state"), "queued");

    json_t *job = get(format("%s?wait=30", header(&accepted, "Location"))).json;
    json_t *links = json_object_get(job, "links");
    assert_string_equal(member(job, "state"), "succeeded");
    assert_true(json_number_value(json_object_get(job, "progress")) == 1);
    assert_bytes_equal(get(member(links, "model")).body, optimized_model());
    assert_true(json_equal(get(member(links, "report")).json, json_object_get(job, "report")));
}

static void keeps_a_failure_on_the_job(void **state)
{
    (void)state;
    start_daemon(NULL);
    const char *job = submit(text("<html></html>"));

    assert_string_equal(member(json_object_get(await_state(job, "failed"), "error"), "code"),
                        "not_onnx");
    assert_problem(get(format("%s/model", job)), 422, "not_onnx");
    assert_problem(get(format("%s/report", job)), 422, "not_onnx");
}

static void shows_stage_and_progress_while_waiting(void **state)
{
    (void)state;
    start_daemon(NULL);
    const char *path = submit(endless_job());
    json_t *job;

    AWAIT(json_number_value(
              json_object_get(job = get(format("%s?wait=0.1", path)).json, "progress")) > 0);
    assert_string_equal(member(job, "state"), "running");
    assert_string_equal(member(job, "stage"), "unpack");
    assert_problem(get(format("%s/model", path)), 409, "not_ready");
    assert_problem(get(format("%s?wait=-1", path)), 400, "invalid_option");
    assert_problem(get(format("%s?wait=nan", path)), 400, "invalid_option");
    assert_problem(get(format("%s?linger=1", path)), 400, "invalid_option");
}

static void lists_jobs_in_pages_newest_first(void **state)
{
    enum { JOBS = 5 };
    const char *jobs[JOBS];
    size_t left = JOBS;

    (void)state;
    start_daemon(NULL);
    for (size_t i = 0; i < JOBS; i++)
        await_state(jobs[i] = submit(text("junk")), "failed");
    await_state(submit(model()), "succeeded");

    for (const char *next = "/jobs?limit=2&state=failed"; *next;) {
        json_t *page = get(next).json;
        json_t *listed = json_object_get(page, "jobs");
        assert_int_equal(json_array_size(listed), left < 2 ? left : 2);
        for (size_t i = 0; i < json_array_size(listed) && left > 0; i++)
            assert_contains(jobs[--left], member(json_array_get(listed, i), "id"));
        next = member(page, "next");
    }
    assert_int_equal(left, 0);
    assert_problem(get("/jobs?limit=0"), 400, "invalid_option");
    assert_problem(get("/jobs?state=lost"), 400, "invalid_option");
}

static void check_ranges(const char *path, const char *accept)
{
    Response whole = request("GET", path, LIST(accept), (Bytes){0});
    size_t size = whole.body.size;
    const struct {
        const char *range;
        size_t start, size;
    } cases[] = {
        {"0-0", 0, 1},
        {"500-1500", 500, 1001},
        {"1000-", 1000, size - 1000},
        {"-3000", size - 3000, 3000},
        {"-999999999", 0, size},
        {"7-18446744073709551615", 7, size - 7},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Response part = request(
            "GET", path, LIST(accept, format("Range: bytes=%s", cases[i].range)), (Bytes){0});
        assert_int_equal(part.status, 206);
        assert_bytes_equal(part.body, ((Bytes){whole.body.data + cases[i].start, cases[i].size}));
        assert_string_equal(
            header(&part, "Content-Range"),
            format("bytes %zu-%zu/%zu", cases[i].start, cases[i].start + cases[i].size - 1, size));
    }

    Response past =
        request("GET", path, LIST(accept, format("Range: bytes=%zu-", size)), (Bytes){0});
    assert_problem(past, 416, "invalid_range");
    assert_string_equal(header(&past, "Content-Range"), format("bytes */%zu", size));

    const char *tag = format("If-Range: %s", header(&whole, "ETag"));
    assert_int_equal(request("GET", path, LIST(accept, "Range: bytes=1-", tag), (Bytes){0}).status,
                     206);
    const char *const *ignored[] = {LIST(accept, "Range: bytes=1-", "If-Range: \"other\""),
                                    LIST(accept, "Range: bytes=9-3"),
                                    LIST(accept, "Range: bytes=0-1,5-6")};
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++)
        assert_bytes_equal(request("GET", path, ignored[i], (Bytes){0}).body, whole.body);
}

static void serves_ranges_of_a_model_and_of_a_tar(void **state)
{
    (void)state;
    start_daemon(NULL);
    const char *job = submit(model());

    await_state(job, "succeeded");
    check_ranges(format("%s/model", job), "Accept: */*");
    check_ranges(format("%s/model", job), "Accept: application/x-tar");
}

static void deletes_a_job_in_any_state(void **state)
{
    (void)state;
    start_daemon(LIST("--workers=1"));
    const char *finished = submit(model());
    const char *running = submit(endless_job());
    const char *queued = submit(model());

    await_state(running, "running");
    for (const char *const *job = LIST(queued, running, finished); *job; job++) {
        assert_int_equal(delete_job(*job).status, 204);
        assert_problem(get(*job), 404, "not_found");
        assert_problem(delete_job(*job), 404, "not_found");
    }
    AWAIT(count_job_folders() == 0);
    assert_int_equal(post("/optimize", model()).status, 200);
}

static void tells_a_waiting_client_that_its_job_was_deleted(void **state)
{
    const char *job;

    (void)state;
    start_daemon(NULL);
    int client = start_waiting_client(endless_job(), "running", &job);
    delete_job(job);

    const char *answer = raw_read_to_end(client);
    assert_contains(answer, "HTTP/1.1 409");
    assert_contains(answer, "\"cancelled\"");
}

static void cancels_the_job_of_a_client_that_leaves(void **state)
{
    const char *running;
    const char *queued;

    (void)state;
    start_daemon(LIST("--workers=1"));
    int first = start_waiting_client(endless_job(), "running", &running);
    close(start_waiting_client(model(), "queued", &queued));
    await_state(queued, "cancelled");
    close(first);
    await_state(running, "cancelled");
    assert_problem(get(format("%s/model", running)), 409, "cancelled");
    AWAIT(count_job_folders() == 0);
}

static void expires_jobs_by_age(void **state)
{
    (void)state;
    start_daemon(LIST("--keep-jobs=1ms"));
    const char *job = submit(model());

    AWAIT(get(job).status == 404);
    AWAIT(count_job_folders() == 0);
}

static void expires_the_oldest_jobs_to_stay_in_budget(void **state)
{
    (void)state;
    start_daemon(LIST("--max-stored=1", "--workers=1"));
    const char *older = submit(model());
    const char *newer = submit(model());

    AWAIT(get(older).status == 404);
    assert_int_equal(get(format("%s/model", newer)).status, 200);
}

static void drains_and_resumes_after_a_restart(void **state)
{
    (void)state;
    start_daemon(LIST("--workers=1", "--drain-timeout=1m"));
    const char *running = submit(endless_job());
    const char *queued = submit(model());

    await_state(running, "running");
    signal_daemon(SIGTERM);
    AWAIT(get("/readyz").status == 503);
    assert_int_equal(get("/healthz").status, 200);
    Response refused = post("/jobs", model());
    assert_problem(refused, 503, "draining");
    assert_string_equal(header(&refused, "Retry-After"), "5");
    signal_daemon(SIGINT); /* a second signal ends the wait */
    await_exit();

    for (int restarts = 0; restarts < 3; restarts++) { /* a clean stop counts as no crash */
        start_daemon(LIST("--workers=2"));
        await_state(running, "running");
        await_state(queued, "succeeded");
        stop_daemon();
    }
}

static void finishes_an_upload_that_began_before_the_drain(void **state)
{
    (void)state;
    start_daemon(LIST("--drain-timeout=1m"));
    int client = raw_open(format(
        "POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %zu\r\n\r\n", model().size));

    AWAIT(count_job_folders() == 1);
    signal_daemon(SIGTERM);
    AWAIT(get("/readyz").status == 503);
    raw_send(client, model());
    assert_contains(raw_read_to_end(client), "HTTP/1.1 200");
    await_exit();
}

static void tells_a_waiting_client_when_the_drain_runs_out(void **state)
{
    const char *job;

    (void)state;
    start_daemon(NULL);
    int client = start_waiting_client(endless_job(), "running", &job);
    signal_daemon(SIGTERM);
    assert_contains(raw_read_to_end(client), "HTTP/1.1 503");
    await_exit();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(runs_a_job_to_its_result),
        TEST(keeps_a_failure_on_the_job),
        TEST(shows_stage_and_progress_while_waiting),
        TEST(lists_jobs_in_pages_newest_first),
        TEST(serves_ranges_of_a_model_and_of_a_tar),
        TEST(deletes_a_job_in_any_state),
        TEST(tells_a_waiting_client_that_its_job_was_deleted),
        TEST(cancels_the_job_of_a_client_that_leaves),
        TEST(expires_jobs_by_age),
        TEST(expires_the_oldest_jobs_to_stay_in_budget),
        TEST(drains_and_resumes_after_a_restart),
        TEST(finishes_an_upload_that_began_before_the_drain),
        TEST(tells_a_waiting_client_when_the_drain_runs_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
