#include "weights/source.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static void close_current(void *resource)
{
    SourceCache *cache = resource;
    if (cache->current)
        close(cache->descriptor);
    cache->current = NULL;
}

SourceCache *source_cache_new(Job *job)
{
    SourceCache *cache = NEW(job, SourceCache);
    cache->job = job;
    job_defer(job, close_current, cache);
    return cache;
}

int source_descriptor(const Source *source)
{
    SourceCache *cache = source->cache;
    if (cache->current != source) {
        close_current(cache);
        /* O_NONBLOCK, or opening a named pipe would wait for a writer. */
        cache->descriptor = open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (cache->descriptor < 0)
            job_fail_errno(cache->job, "open", source->label);
        cache->current = source;
    }
    return cache->descriptor;
}

const Source *source_new(SourceCache *cache, const char *path, const char *label)
{
    Source *source = NEW(cache->job, Source);
    *source = (Source){.cache = cache, .path = path, .label = label};
    struct stat status;
    if (fstat(source_descriptor(source), &status) != 0)
        job_fail_errno(cache->job, "read", label);
    if (!S_ISREG(status.st_mode))
        job_fail(cache->job, ONNXFUSE_INVALID_MODEL, "'%.400s' is not a regular file", label);
    source->size = (uint64_t)status.st_size;
    return source;
}

void source_read(const Source *source, uint64_t offset, size_t size, void *out)
{
    Job *job = source->cache->job;
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(source_descriptor(source), (char *)out + done, size - done,
                            (off_t)(offset + done));
        if (got == 0)
            job_fail(job, ONNXFUSE_IO_ERROR, "'%.400s' shrank while it was read", source->label);
        if (got < 0 && errno != EINTR)
            job_fail_errno(job, "read", source->label);
        done += (size_t)MAX(got, 0);
    }
}
