/* Starts the real daemon, which $ONNXFUSE names, and talks to it. Every helper fails the test
 * where it cannot do its work. */
#ifndef TESTS_HTTP_HARNESS_H
#define TESTS_HTTP_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <jansson.h>

#define MODEL_PATH "tests/fixtures/exports/bert.t457-sdpa/model.onnx"
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Memory that these helpers return lasts until the end of the test. */
typedef struct {
    const char *data;
    size_t size;
} Bytes;

const char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
Bytes text(const char *string);
Bytes read_file(const char *path);
Bytes model(void);

/* What `onnxfuse optimize` makes of model(). */
Bytes optimized_model(void);

/* A small upload that keeps a worker busy for far longer than any test, using no disk. */
Bytes endless_job(void);

/* Each test gets a folder and stops its daemon, which must exit with 0. */
int set_up(void **state);
int tear_down(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

/* `flags` may be NULL. */
void start_daemon(const char *const *flags);
void signal_daemon(int number);
void await_exit(void);
void stop_daemon(void);
const char *daemon_log(void);
size_t count_job_folders(void);

typedef struct {
    long status;
    const char *headers;
    Bytes body;
    json_t *json; /* NULL where the body is not JSON */
} Response;

/* `headers` may be NULL. */
Response request(const char *method, const char *path, const char *const *headers, Bytes body);
Response get(const char *path);
Response post(const char *path, Bytes body);

/* "" where there is none. */
const char *header(const Response *response, const char *name);
const char *member(const json_t *object, const char *key);

/* POST /jobs; returns the job's path. */
const char *submit(Bytes body);

/* Polls a job until it is in `state`, and returns it. */
json_t *await_state(const char *job, const char *state);

/* For what libcurl would not send. */
int raw_open(const char *first_bytes);
void raw_send(int socket, Bytes bytes);

/* All that arrives until the daemon closes the connection; then closes the socket. */
const char *raw_read_to_end(int socket);

void nap(void);

/* Naps until the condition holds, for 30 s at most. */
#define AWAIT(condition)                    \
    for (int naps = 0; !(condition); nap()) \
    assert_true(++naps < 3000)

#define assert_bytes_equal(a, b) assert_true(bytes_equal(a, b))
#define assert_contains(whole, part) check_contains(whole, part, __FILE__, __LINE__)
#define assert_problem(response, status, code) \
    check_problem(response, status, code, __FILE__, __LINE__)

bool bytes_equal(Bytes a, Bytes b);
void check_contains(const char *whole, const char *part, const char *file, int line);
void check_problem(Response response, long status, const char *code, const char *file, int line);

#endif
