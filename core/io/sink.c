#include "io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUFFER_BYTES ((size_t)256 << 10)
#define COPY_BYTES ((size_t)8 << 20) /* between two looks at the cancel flag */
#define WRITE_STARTS_AT 0.1          /* of the job's progress */

/* Large tensors start on a page, so that a runtime can map them. */
#define PAGE_BYTES 4096
#define MAPPED_FROM_BYTES 65536
#define ELEMENT_ALIGNMENT 64

struct Sink {
    Job *job;
    const char *path;
    const char *folder;
    const char *temporary; /* NULL while there is nothing to remove */
    const char *replaced;  /* where the file that was at `path` waits until this one is kept */
    int descriptor;
    uint64_t size, expected_size;
    bool kernel_copies; /* false once copy_file_range has refused these file systems */
    char *buffer;
    size_t buffered, capacity;
};

static void discard(void *resource)
{
    Sink *sink = resource;
    if (sink->descriptor >= 0)
        close(sink->descriptor);
    if (sink->temporary && (sink->temporary != sink->path || !sink->replaced))
        unlink(sink->temporary);
    /* Between two links to one file, a rename leaves both. */
    if (sink->replaced && rename(sink->replaced, sink->path) == 0)
        unlink(sink->replaced);
}

/* A result is no more readable than its input, whose group it may not get. */
static mode_t mode_for(const Sink *sink)
{
    const mode_t for_owner = S_IRUSR | S_IWUSR;
    struct stat input, folder;
    if (stat(sink->job->request.input, &input) != 0 || stat(sink->folder, &folder) != 0)
        return for_owner;
    gid_t group = folder.st_mode & S_ISGID ? folder.st_gid : getegid();
    bool same_readers = (input.st_mode & S_IROTH) || input.st_gid == group;
    return for_owner | (same_readers ? input.st_mode & DEFFILEMODE : 0);
}

static Sink *sink_new(Job *job, const char *path, uint64_t expected_size)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        job_fail(job, ONNXFUSE_IO_ERROR, "cannot write '%.400s': it is not a regular file", path);
    Sink *sink = NEW(job, Sink);
    *sink = (Sink){.job = job,
                   .path = path,
                   .descriptor = -1,
                   .expected_size = expected_size,
                   .kernel_copies = true,
                   .capacity = BUFFER_BYTES};
    sink->folder = dirname(job_format(job, "%s", path));
    sink->buffer = job_alloc(job, sink->capacity, 1);
    job_defer(job, discard, sink);
    return sink;
}

Sink *sink_open(Job *job, const char *path, uint64_t expected_size)
{
    Sink *sink = sink_new(job, path, expected_size);
    /* Not mkstemp, whose mode 0600 would ignore the user's umask. */
    for (unsigned attempt = 0; sink->descriptor < 0; attempt++) {
        const char *name =
            job_format(job, "%s/.onnxfuse-%d-%u.tmp", sink->folder, gettid(), attempt);
        sink->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_for(sink));
        if (sink->descriptor >= 0)
            sink->temporary = name;
        else if (errno != EEXIST)
            job_fail_errno(job, "write", path);
    }
    /* Writing into reserved blocks is faster. If it fails, the writes will say why. */
    if (expected_size > COPY_BYTES)
        (void)!fallocate(sink->descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)expected_size);
    return sink;
}

Sink *sink_append(Job *job, const char *path)
{
    Sink *sink = sink_new(job, path, 0);
    sink->descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, mode_for(sink));
    off_t end = sink->descriptor < 0 ? -1 : lseek(sink->descriptor, 0, SEEK_END);
    if (end < 0)
        job_fail_errno(job, "write", path);
    sink->size = (uint64_t)end;
    return sink;
}

uint64_t data_offset_for(const Tensor *tensor, uint64_t end)
{
    uint64_t alignment = tensor->bytes >= MAPPED_FROM_BYTES ? PAGE_BYTES : ELEMENT_ALIGNMENT;
    return (end + alignment - 1) / alignment * alignment;
}

uint64_t sink_size(const Sink *sink)
{
    return sink->size;
}

static void report_progress(Sink *sink)
{
    double share = sink->expected_size ? (double)sink->size / (double)sink->expected_size : 0;
    job_progress(sink->job, "write", WRITE_STARTS_AT + (1 - WRITE_STARTS_AT) * MIN(share, 1));
}

void sink_flush(Sink *sink)
{
    for (size_t done = 0; done < sink->buffered;) {
        ssize_t wrote = write(sink->descriptor, sink->buffer + done, sink->buffered - done);
        if (wrote < 0 && errno != EINTR)
            job_fail_errno(sink->job, "write", sink->path);
        done += (size_t)MAX(wrote, 0);
    }
    sink->buffered = 0;
    report_progress(sink);
}

/* The next `size` bytes of the file, for the caller to fill. */
static char *reserve(Sink *sink, size_t size)
{
    if (size > sink->capacity - sink->buffered)
        sink_flush(sink);
    if (size > sink->capacity) {
        sink->capacity = MAX(size, 2 * sink->capacity);
        sink->buffer = job_alloc(sink->job, sink->capacity, 1);
    }
    sink->buffered += size;
    sink->size += size;
    return sink->buffer + sink->buffered - size;
}

void sink_write(Sink *sink, const void *bytes, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, BUFFER_BYTES);
        memcpy(reserve(sink, piece), (const char *)bytes + done, piece);
    }
}

void sink_pad_to(Sink *sink, uint64_t offset)
{
    size_t size = offset - sink->size;
    memset(reserve(sink, size), 0, size);
}

/* Returns how much the kernel copied. On any failure the ordinary path goes on, and finds the
 * cause. */
static uint64_t copy_in_kernel(Sink *sink, const Tensor *tensor)
{
    off_t from = (off_t)tensor->recipe.offset;
    uint64_t done = 0;
    sink_flush(sink);
    while (sink->kernel_copies && done < tensor->bytes) {
        ssize_t copied =
            copy_file_range(source_descriptor(tensor->recipe.source), &from, sink->descriptor, NULL,
                            MIN(tensor->bytes - done, COPY_BYTES), 0);
        sink->kernel_copies = copied > 0;
        done += (uint64_t)MAX(copied, 0);
        sink->size += (uint64_t)MAX(copied, 0);
        report_progress(sink);
    }
    return done;
}

/* The kernel's copy can share blocks, but only where the pages line up. Elsewhere it is slower than
 * reading and writing. */
static bool suits_kernel_copy(const Sink *sink, const Tensor *tensor)
{
    return tensor->recipe.kind == RECIPE_FILE && tensor->bytes >= BUFFER_BYTES &&
           (tensor->recipe.offset - sink->size) % PAGE_BYTES == 0;
}

/* Aligned writes let the page cache use large pages. Only a file's bytes can be cut anywhere. */
static size_t next_piece(const Sink *sink, const Tensor *tensor)
{
    return tensor->recipe.kind == RECIPE_FILE ? BUFFER_BYTES - sink->size % BUFFER_BYTES
                                              : tensor_tile_bytes(tensor);
}

void sink_write_tensor(Sink *sink, const Tensor *tensor)
{
    uint64_t done = suits_kernel_copy(sink, tensor) ? copy_in_kernel(sink, tensor) : 0;
    for (size_t piece; done < tensor->bytes; done += piece) {
        piece = MIN(tensor->bytes - done, next_piece(sink, tensor));
        tensor_read(tensor, done, piece, reserve(sink, piece));
    }
}

static void close_checked(Sink *sink, const char *path)
{
    if (sink->job->request.durable && fsync(sink->descriptor) != 0)
        job_fail_errno(sink->job, "write", path);
    int descriptor = sink->descriptor;
    sink->descriptor = -1;
    if (close(descriptor) != 0)
        job_fail_errno(sink->job, "write", path);
}

void sink_finish(Sink *sink)
{
    sink_flush(sink);
    close_checked(sink, sink->path);
}

/* By a second link, so that the name is never missing, where the file system has links. */
static void set_old_file_aside(Sink *sink)
{
    const char *aside = job_format(sink->job, "%s.old", sink->temporary);
    if (link(sink->path, aside) == 0 || (errno != ENOENT && rename(sink->path, aside) == 0))
        sink->replaced = aside;
}

void sink_publish(Sink *sink)
{
    set_old_file_aside(sink);
    if (rename(sink->temporary, sink->path) != 0)
        job_fail_errno(sink->job, "write", sink->path);
    sink->temporary = sink->path;
    if (!sink->job->request.durable)
        return;
    sink->descriptor = open(sink->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (sink->descriptor < 0)
        job_fail_errno(sink->job, "open", sink->folder);
    close_checked(sink, sink->folder);
}

void sink_keep(Sink *sink)
{
    if (sink->replaced)
        unlink(sink->replaced);
    sink->temporary = sink->replaced = NULL;
}
