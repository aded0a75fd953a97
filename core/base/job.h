/* One run of the core: its memory, its limits and its one way to fail.
 *
 * Everything that a job allocates lives in its arena, and every other resource is registered with
 * job_defer. So job_fail can unwind straight to job_run, and no caller checks for exhaustion. */
#ifndef BASE_JOB_H
#define BASE_JOB_H

#include <setjmp.h>
#include <stdarg.h>

#include "probing.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct Job {
    OnnxfuseJob request;
    OnnxfuseError *error;
    jmp_buf escape;

    struct Block *blocks;
    char *spare;
    size_t spare_size;
    uint64_t allocated;
    struct Deferred *deferred;

    double started;
    const char *stage;
    double progress;
    unsigned ticks;
} Job;

/* Runs `body`, then frees all that it allocated or deferred. */
OnnxfuseStatus job_run(const OnnxfuseJob *request, OnnxfuseError *error,
                       void (*body)(Job *job, void *context), void *context);

_Noreturn void job_fail(Job *job, OnnxfuseStatus status, const char *format, ...) PRINTF_LIKE(3);

/* Fails with errno's text, as "cannot <action> '<path>': ...". */
_Noreturn void job_fail_errno(Job *job, const char *action, const char *path);

/* Zeroed memory that lasts until the job ends. */
void *job_alloc(Job *job, size_t count, size_t size);
void *job_copy(Job *job, const void *items, size_t count, size_t size);
char *job_format(Job *job, const char *format, ...) PRINTF_LIKE(2);
char *job_vformat(Job *job, const char *format, va_list arguments);

#define NEW(job, type) ((type *)job_alloc(job, 1, sizeof(type)))
#define NEW_ARRAY(job, type, count) ((type *)job_alloc(job, (size_t)(count), sizeof(type)))
#define CLONE(job, pointer) job_copy(job, pointer, 1, sizeof *(pointer))

/* Register before acquiring: this call may fail too. `resource` must not be on the stack. */
void job_defer(Job *job, void (*release)(void *resource), void *resource);

/* Reports progress, and fails if the job is cancelled or out of time. */
void job_progress(Job *job, const char *stage, double progress);

/* The cheap form for inner loops. */
static inline void job_tick(Job *job)
{
    if (++job->ticks % 4096 == 0)
        job_progress(job, job->stage, job->progress);
}

double job_seconds(const Job *job);

/* Fills `error` and returns `status`, for the entry points that run outside a job. */
OnnxfuseStatus error_set(OnnxfuseError *error, OnnxfuseStatus status, const char *format, ...)
    PRINTF_LIKE(3);

#endif
