/* POST /optimize, and what all routes share. */
#include "harness.h"

#include <string.h>

static void returns_what_the_command_line_makes(void **state)
{
    (void)state;
    start_daemon(NULL);
    Response response = post("/optimize", model());
    const char *job = header(&response, "Onnxfuse-Job");

    assert_int_equal(response.status, 200);
    assert_bytes_equal(response.body, optimized_model());
    assert_contains(header(&response, "Onnxfuse-Summary"), "nodes");
    assert_string_equal(header(&response, "Link"),
                        format("</jobs/%s/report>; rel=\"describedby\"", job));

    json_t *after = json_object_get(get(format("/jobs/%s/report", job)).json, "after");
    assert_int_equal(json_integer_value(json_object_get(after, "bytes")), response.body.size);
}

static void takes_the_body_whatever_its_type_or_framing(void **state)
{
    static const char *const headers[] = {"Content-Type: application/json",
                                          "Content-Type:", "Transfer-Encoding: chunked",
                                          "Expect: 100-continue"};
    (void)state;
    start_daemon(NULL);
    Bytes expected = optimized_model();
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
        assert_bytes_equal(request("POST", "/optimize", LIST(headers[i]), model()).body, expected);
}

static void answers_in_the_type_that_is_liked_best(void **state)
{
    static const char *const cases[][2] = {
        {"application/json", "application/json"},
        {"Application/X-Tar", "application/x-tar"},
        {"*/*, application/json", "application/json"},
        {"application/json;q=0.5, application/x-tar", "application/x-tar"},
        {"application/json; q=0, */*", "application/octet-stream"},
        {"text/html", "application/octet-stream"},
    };
    (void)state;
    start_daemon(NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Response response =
            request("POST", "/optimize", LIST(format("Accept: %s", cases[i][0])), model());
        assert_int_equal(response.status, 200);
        assert_string_equal(header(&response, "Content-Type"), cases[i][1]);
    }
}

static void passes_options_to_the_core(void **state)
{
    (void)state;
    start_daemon(NULL);
    json_t *job =
        request("POST", "/optimize?target=CUDA&", LIST("Accept: application/json"), model()).json;
    json_t *options = json_object_get(json_object_get(job, "report"), "options");

    assert_string_equal(member(job, "state"), "succeeded");
    assert_string_equal(member(options, "target"), "cuda");
}

static void refuses_bad_options_by_name(void **state)
{
    static const char *const cases[][2] = {
        {"target=tpu", "tpu"},     {"colour=red", "colour"}, {"disable=nope", "nope"},
        {"target=cpu%00x", "NUL"}, {"target=%ff", "UTF-8"},  {"target%3Dcpu=", "target=cpu"},
    };
    (void)state;
    start_daemon(NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Response response = post(format("/optimize?%s", cases[i][0]), model());
        assert_problem(response, 400, "invalid_option");
        assert_contains(member(response.json, "detail"), cases[i][1]);
    }
    assert_int_equal(count_job_folders(), 0);
}

static void names_the_cause_of_bad_input(void **state)
{
    (void)state;
    start_daemon(NULL);
    Response page = post("/optimize", text("<!DOCTYPE html><html>Not Found</html>"));
    assert_problem(page, 422, "not_onnx");
    assert_string_equal(member(get(member(page.json, "instance")).json, "state"), "failed");

    assert_int_equal(post("/optimize", text("")).status, 422);
    assert_problem(post("/optimize", (Bytes){model().data, model().size / 2}), 422,
                   "invalid_model");

    Response alone =
        post("/optimize",
             read_file("tests/fixtures/exports/bart-encoder.t457-sdpa-external/model.onnx"));
    assert_problem(alone, 422, "missing_data");
    assert_contains(member(alone.json, "detail"), "model.onnx.data");
    assert_null(strstr(member(alone.json, "detail"), "onnxfuse-test")); /* no path of the daemon */
    AWAIT(count_job_folders() == 0);
}

static void tells_unknown_routes_from_wrong_methods(void **state)
{
    (void)state;
    start_daemon(NULL);
    assert_problem(get("/nowhere"), 404, "not_found");
    assert_problem(get("/jobs/..%2F..%2Fjobs.db/model"), 404, "not_found");
    assert_problem(get("/jobs/not-an-id"), 404, "not_found");
    assert_problem(get("/jobs/0123456789abcdef01234567/report"), 404, "not_found");
    assert_problem(post("/webhooks/mlflow", text("{}")), 404, "not_found");
    assert_problem(post("/webhooks/huggingface", text("{}")), 404, "not_found");

    Response response = request("PUT", "/jobs", NULL, model());
    assert_problem(response, 405, "method_not_allowed");
    assert_string_equal(header(&response, "Allow"), "POST, GET, HEAD");
}

static void describes_itself(void **state)
{
    (void)state;
    start_daemon(NULL);
    assert_string_equal(member(get("/healthz").json, "status"), "ok");
    assert_int_equal(request("HEAD", "/readyz", NULL, (Bytes){0}).status, 200);
    assert_true(json_is_array(json_object_get(get("/rules").json, "rules")));
    assert_string_equal(member(get("/openapi.json").json, "openapi"), "3.0.3");

    post("/optimize", model());
    assert_contains(get("/metrics").body.data,
                    "onnxfuse_jobs_finished_total{state=\"succeeded\",code=\"\"} 1\n");
}

static void keeps_a_connection_open_after_an_error(void **state)
{
    (void)state;
    start_daemon(NULL);
    const char *answers = raw_read_to_end(
        raw_open("GET /nowhere HTTP/1.1\r\nHost: localhost\r\n\r\n"
                 "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"));

    assert_contains(answers, "HTTP/1.1 404");
    assert_contains(answers, "HTTP/1.1 200");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(returns_what_the_command_line_makes),
        TEST(takes_the_body_whatever_its_type_or_framing),
        TEST(answers_in_the_type_that_is_liked_best),
        TEST(passes_options_to_the_core),
        TEST(refuses_bad_options_by_name),
        TEST(names_the_cause_of_bad_input),
        TEST(tells_unknown_routes_from_wrong_methods),
        TEST(describes_itself),
        TEST(keeps_a_connection_open_after_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
