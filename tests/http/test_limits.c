/* The token, and every limit that a client can meet. */
#include "harness.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The answer to an upload's headers alone: no body is ever sent. */
static const char *answer_to_headers(const char *headers)
{
    return raw_read_to_end(
        raw_open(format("POST /jobs HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n", headers)));
}

static void needs_the_token_for_all_but_the_probes(void **state)
{
    (void)state;
    start_daemon(LIST("--token=s3cret"));
    for (const char *const *path = LIST("/jobs", "/jobs/x", "/metrics", "/rules", "/openapi.json");
         *path; path++)
        assert_problem(get(*path), 401, "unauthorized");
    for (const char *const *wrong =
             LIST("Bearer s3cre", "Bearer s3cret2", "Basic s3cret", "Bearer");
         *wrong; wrong++) {
        Response response =
            request("POST", "/jobs", LIST(format("Authorization: %s", *wrong)), model());
        assert_problem(response, 401, "unauthorized");
        assert_contains(header(&response, "WWW-Authenticate"), "Bearer");
    }
    assert_int_equal(get("/healthz").status, 200);
    assert_int_equal(get("/readyz?secret=s3cret").status, 200);
    assert_int_equal(
        request("POST", "/optimize", LIST("Authorization: bearer s3cret"), model()).status, 200);
    assert_contains(answer_to_headers("Content-Length: 1000"), "HTTP/1.1 401");
    assert_null(strstr(daemon_log(), "s3cre"));
}

static void refuses_a_large_upload_before_its_body(void **state)
{
    (void)state;
    start_daemon(LIST("--max-upload", format("%zu", model().size)));
    const char *answer =
        answer_to_headers(format("Expect: 100-continue\r\nContent-Length: %zu", model().size + 1));

    assert_memory_equal(answer, "HTTP/1.1 413", strlen("HTTP/1.1 413"));
    assert_problem(request("POST", "/jobs", LIST("Transfer-Encoding: chunked"), endless_job()), 413,
                   "upload_limit");
    assert_int_equal(count_job_folders(), 0);
    assert_int_equal(post("/optimize", model()).status, 200);
}

static void gets_a_refusal_to_a_client_that_sends_before_it_reads(void **state)
{
    (void)state;
    start_daemon(LIST("--max-upload=1KiB"));
    Bytes body = endless_job();
    int client = raw_open(
        format("POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %zu\r\n\r\n", body.size));

    raw_send(client, body);
    assert_contains(raw_read_to_end(client), "HTTP/1.1 413");
}

static void refuses_work_past_the_queue_limit(void **state)
{
    (void)state;
    start_daemon(LIST("--workers=1", "--max-queue=1"));
    await_state(submit(endless_job()), "running");
    const char *queued = submit(model());

    Response refused = post("/optimize", model());
    assert_problem(refused, 429, "queue_full");
    assert_string_equal(header(&refused, "Retry-After"), "5");
    assert_contains(answer_to_headers("Content-Length: 1000"), "HTTP/1.1 429");
    request("DELETE", queued, NULL, (Bytes){0});
    assert_int_equal(post("/jobs", model()).status, 202);
}

static void frees_the_place_of_an_upload_that_is_cut(void **state)
{
    (void)state;
    start_daemon(LIST("--max-queue=1"));
    int client =
        raw_open("POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nhalf");

    AWAIT(count_job_folders() == 1);
    assert_problem(post("/jobs", model()), 429, "queue_full");
    close(client);
    AWAIT(strstr(daemon_log(), "\"status\":499"));
    assert_int_equal(count_job_folders(), 0);
    assert_int_equal(json_array_size(json_object_get(get("/jobs").json, "jobs")), 0);
    assert_int_equal(post("/jobs", model()).status, 202);
}

static void fails_a_job_past_its_limits(void **state)
{
    static const char *const cases[][2] = {{"--max-nodes=10", "model_limit"},
                                           {"--max-job-memory=16KiB", "memory_limit"},
                                           {"--max-unpacked=1KiB", "unpack_limit"}};
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        start_daemon(LIST(cases[i][0]));
        assert_problem(post("/optimize", model()), 422, cases[i][1]);
        stop_daemon();
    }
    start_daemon(LIST("--max-job-time=50ms"));
    assert_problem(post("/optimize", endless_job()), 422, "time_limit");
}

static void refuses_ambiguous_framing(void **state)
{
    (void)state;
    start_daemon(NULL);
    assert_contains(answer_to_headers("Transfer-Encoding: gzip"), "\"bad_request\"");
    assert_contains(answer_to_headers("Transfer-Encoding: chunked\r\nContent-Length: 5"),
                    "\"bad_request\"");
}

static void cuts_off_idle_and_trickling_clients(void **state)
{
    (void)state;
    start_daemon(LIST("--client-timeout=300ms"));
    assert_string_equal(raw_read_to_end(raw_open("")), "");
    for (const char *const *start =
             LIST("GET /healthz HTTP/1.1\r\nX-Slow: ",
                  "POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n");
         *start; start++) {
        int client = raw_open(*start);
        AWAIT(send(client, "x", 1, 0) < 0);
        close(client);
    }
    AWAIT(count_job_folders() == 0);
    assert_contains(get("/metrics").body.data, "onnxfuse_http_timeouts_total 3\n");
}

static void does_not_count_waiting_for_a_job_as_slow(void **state)
{
    (void)state;
    start_daemon(LIST("--client-timeout=300ms"));
    assert_int_equal(get(format("%s?wait=1", submit(endless_job()))).status, 200);
}

static void turns_away_connections_past_the_limit(void **state)
{
    (void)state;
    start_daemon(LIST("--max-connections=1"));
    int first = raw_open("POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n"
                         "Connection: close\r\n\r\n");

    AWAIT(count_job_folders() == 1);
    assert_string_equal(raw_read_to_end(raw_open("")), "");
    raw_send(first, text("junk"));
    assert_contains(raw_read_to_end(first), "HTTP/1.1 202");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(needs_the_token_for_all_but_the_probes),
        TEST(refuses_a_large_upload_before_its_body),
        TEST(gets_a_refusal_to_a_client_that_sends_before_it_reads),
        TEST(refuses_work_past_the_queue_limit),
        TEST(frees_the_place_of_an_upload_that_is_cut),
        TEST(fails_a_job_past_its_limits),
        TEST(refuses_ambiguous_framing),
        TEST(cuts_off_idle_and_trickling_clients),
        TEST(does_not_count_waiting_for_a_job_as_slow),
        TEST(turns_away_connections_past_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
