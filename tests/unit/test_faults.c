/* Fails the first call of one kind in a job, then the second, and so on until a run meets no fault.
 * The linker sends the core's calls here; LeakSanitizer looks for what a failure left allocated. */
#include "tests/unit/support.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

typedef enum { NO_FAULT, ARENA, REPORT, READ, WRITE } Fault;

static Fault armed;
static atomic_long countdown;

static bool fails(Fault kind, int cause)
{
    if (kind != armed || --countdown != 0)
        return false;
    errno = cause;
    return true;
}

/* NOLINTBEGIN(bugprone-*, cert-dcl*) */
#define WRAP(type, name, parameters, arguments, fault, failure) \
    type __real_##name parameters;                              \
    type __wrap_##name parameters;                              \
    type __wrap_##name parameters                               \
    {                                                           \
        return fault ? failure : __real_##name arguments;       \
    }

/* clang-format off */
WRAP(void *, calloc, (size_t count, size_t size), (count, size), fails(ARENA, ENOMEM), NULL)
WRAP(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode),
     (flags & O_CREAT ? fails(WRITE, ENOSPC) : fails(READ, EIO)), -1)
WRAP(ssize_t, pread, (int file, void *out, size_t size, off_t at), (file, out, size, at),
     fails(READ, EIO), -1)
/* Every write is a short one too. */
WRAP(ssize_t, write, (int file, const void *bytes, size_t size), (file, bytes, MIN(size, 4000)),
     fails(WRITE, ENOSPC), -1)
WRAP(int, fsync, (int file), (file), fails(WRITE, ENOSPC), -1)
WRAP(int, rename, (const char *from, const char *to), (from, to), fails(WRITE, ENOSPC), -1)
/* A close that fails has still released the descriptor. */
WRAP(int, close, (int file), (file),
     (fcntl(file, F_GETFL) & O_WRONLY && fails(WRITE, ENOSPC)), (__real_close(file), errno = ENOSPC, -1))
/* clang-format on */
/* NOLINTEND(bugprone-*, cert-dcl*) */

static void *report_malloc(size_t size)
{
    return fails(REPORT, ENOMEM) ? NULL : malloc(size);
}

static int open_descriptors(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 32; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

/* Returns whether the job met the fault. */
static bool run_with_fault(OnnxfuseJob job, Fault kind, long nth, OnnxfuseStatus expected)
{
    int descriptors = open_descriptors();
    OnnxfuseResult result;
    OnnxfuseError error;
    armed = kind;
    countdown = nth;
    onnxfuse_optimize(&job, &result, &error);
    armed = NO_FAULT;
    int files = scratch_clear();
    bool met = countdown <= 0;
    if (error.status != (met ? expected : ONNXFUSE_OK) ||
        files != (met ? 0 : 1 + result.external_data))
        fail_msg("fault %ld left %d files and the status %s: %s", nth, files,
                 onnxfuse_status_code(error.status), error.detail);
    assert_int_equal(result.report == NULL, met);
    assert_int_equal(open_descriptors(), descriptors);
    free(result.report);
    return met;
}

static void sweep(const char *input, Fault kind, OnnxfuseStatus expected)
{
    Path output = scratch_path("out.onnx");
    OnnxfuseOptions *options = onnxfuse_options_new();
    assert_int_equal(onnxfuse_options_set(options, "target", "cuda", &(OnnxfuseError){0}), 0);
    OnnxfuseJob job = {.input = input, .output = output.text, .options = options, .durable = true};
    long nth = 1;
    while (run_with_fault(job, kind, nth, expected))
        nth++;
    print_message("%ld faults\n", nth - 1);
    assert_true(nth > 5);
    onnxfuse_options_free(options);
}

#define SMALL FIXTURE("resnet.t517-sdpa")
#define EXTERNAL FIXTURE("bart-encoder.t457-sdpa-external")

static void each_allocation_may_fail(void **state)
{
    (void)state;
    sweep(SMALL, ARENA, ONNXFUSE_MEMORY_LIMIT);
}

static void each_allocation_of_the_report_may_fail(void **state)
{
    (void)state;
    json_set_alloc_funcs(report_malloc, free);
    sweep(SMALL, REPORT, ONNXFUSE_MEMORY_LIMIT);
}

static void each_read_may_fail(void **state)
{
    (void)state;
    sweep(EXTERNAL, READ, ONNXFUSE_IO_ERROR);
}

static void each_write_may_fail(void **state)
{
    (void)state;
    sweep(EXTERNAL, WRITE, ONNXFUSE_DISK_FULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(each_allocation_of_the_report_may_fail),
        cmocka_unit_test(each_read_may_fail),
        cmocka_unit_test(each_write_may_fail),
    };
    return cmocka_run_group_tests(tests, scratch_create, scratch_remove);
}
