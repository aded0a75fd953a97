#include "base/job.h"

#include <errno.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "base/text.h"

#define DEFAULT_MAX_MEMORY ((uint64_t)4 << 30)
#define DEFAULT_MAX_NODES 2000000
#define HUGE_PAGE_SIZE ((size_t)2 << 20)
#define LARGE_BLOCK_SIZE ((size_t)16 << 20)

/* Checked builds give each allocation its own block, so that AddressSanitizer sees overruns. */
#ifdef ONNXFUSE_CHECKED
#define BLOCK_SIZE ((size_t)0)
#else
#define BLOCK_SIZE ((size_t)256 << 10)
#endif

typedef struct Block {
    struct Block *next;
    alignas(max_align_t) char bytes[];
} Block;

typedef struct Deferred {
    struct Deferred *next;
    void (*release)(void *);
    void *resource;
} Deferred;

static double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double job_seconds(const Job *job)
{
    return clock_seconds() - job->started;
}

static void release_all(Job *job)
{
    for (Deferred *entry = job->deferred; entry; entry = entry->next)
        entry->release(entry->resource);
    while (job->blocks) {
        Block *block = job->blocks;
        job->blocks = block->next;
        free(block);
    }
}

/* A frame of its own, since locals of the function that calls setjmp do not survive the jump. */
static void run_guarded(Job *job, void (*body)(Job *, void *), void *context)
{
    if (setjmp(job->escape) == 0)
        body(job, context);
}

OnnxfuseStatus job_run(const OnnxfuseJob *request, OnnxfuseError *error,
                       void (*body)(Job *job, void *context), void *context)
{
    Job job = {.request = *request, .error = error, .started = clock_seconds(), .stage = "load"};
    if (!job.request.max_memory)
        job.request.max_memory = DEFAULT_MAX_MEMORY;
    if (!job.request.max_nodes)
        job.request.max_nodes = DEFAULT_MAX_NODES;
    *error = (OnnxfuseError){.status = ONNXFUSE_OK};
    run_guarded(&job, body, context);
    release_all(&job);
    return error->status;
}

static void error_vset(OnnxfuseError *error, OnnxfuseStatus status, const char *format,
                       va_list arguments)
{
    error->status = status;
    vsnprintf(error->detail, sizeof error->detail, format, arguments);
    text_make_printable(error->detail);
}

OnnxfuseStatus error_set(OnnxfuseError *error, OnnxfuseStatus status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(error, status, format, arguments);
    va_end(arguments);
    return status;
}

void job_fail(Job *job, OnnxfuseStatus status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(job->error, status, format, arguments);
    va_end(arguments);
    longjmp(job->escape, 1);
}

void job_fail_errno(Job *job, const char *action, const char *path)
{
    int cause = errno;
    char buffer[128];
    job_fail(job, cause == ENOSPC || cause == EDQUOT ? ONNXFUSE_DISK_FULL : ONNXFUSE_IO_ERROR,
             "cannot %s '%.400s': %s", action, path, strerror_r(cause, buffer, sizeof buffer));
}

static _Noreturn void fail_over_budget(Job *job)
{
    job_fail(job, ONNXFUSE_MEMORY_LIMIT,
             "the graph needs more than the job's memory limit of %llu bytes; raise the limit",
             (unsigned long long)job->request.max_memory);
}

static char *new_block(Job *job, size_t size)
{
    if (size > job->request.max_memory - job->allocated)
        fail_over_budget(job);
    Block *block = calloc(1, sizeof *block + size);
    if (!block)
        job_fail(job, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
    /* Passes over a large graph are bound by TLB misses. Only advice, so its result is of no
     * concern. */
    if (size >= 2 * HUGE_PAGE_SIZE)
        madvise(block->bytes + -(uintptr_t)block->bytes % HUGE_PAGE_SIZE, size - HUGE_PAGE_SIZE,
                MADV_HUGEPAGE);
    job->allocated += size;
    block->next = job->blocks;
    job->blocks = block;
    return block->bytes;
}

/* A job that has grown large takes large blocks, while its budget has ample room for them. */
static size_t next_block_size(const Job *job)
{
    uint64_t room = job->request.max_memory - job->allocated;
    return job->allocated >= LARGE_BLOCK_SIZE && room / 4 >= LARGE_BLOCK_SIZE ? LARGE_BLOCK_SIZE
                                                                              : BLOCK_SIZE;
}

void *job_alloc(Job *job, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        fail_over_budget(job);
    if (bytes + 1 > BLOCK_SIZE / 8)
        return new_block(job, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (bytes >= job->spare_size) {
        job->spare_size = next_block_size(job);
        job->spare = new_block(job, job->spare_size);
    }
    void *memory = job->spare;
    job->spare += bytes;
    job->spare_size -= bytes;
    return memory;
}

void *job_copy(Job *job, const void *items, size_t count, size_t size)
{
    void *copy = job_alloc(job, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

char *job_vformat(Job *job, const char *format, va_list arguments)
{
    char brief[256] = ""; /* most texts fit, and are then formatted only once */
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(brief, sizeof brief, format, again);
    va_end(again);
    size_t size = (size_t)MAX(length, 0) + 1;
    if (size <= sizeof brief)
        return job_copy(job, brief, size, 1);
    char *text = job_alloc(job, size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *job_format(Job *job, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = job_vformat(job, format, arguments);
    va_end(arguments);
    return text;
}

void job_defer(Job *job, void (*release)(void *resource), void *resource)
{
    Deferred *entry = NEW(job, Deferred);
    *entry = (Deferred){job->deferred, release, resource};
    job->deferred = entry;
}

void job_progress(Job *job, const char *stage, double progress)
{
    const OnnxfuseJob *request = &job->request;
    job->stage = stage;
    job->progress = MAX(job->progress, progress);
    if (request->on_progress && !request->on_progress(request->context, stage, job->progress))
        job_fail(job, ONNXFUSE_CANCELLED, "the job was cancelled");
    if (request->max_seconds > 0 && job_seconds(job) > request->max_seconds)
        job_fail(job, ONNXFUSE_TIME_LIMIT,
                 "the job ran past its time limit of %g s; raise the limit", request->max_seconds);
}
