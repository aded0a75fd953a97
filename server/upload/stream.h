/* The bytes of an upload, with any gzip, xz, zstd or bzip2 taken off.
 *
 * libarchive would find and undo these by itself. But it does not look at gzip's checksum, it gives
 * xz any memory that it asks for, and it stacks decoders so that the inner ones can run for hours
 * without returning. Here each layer is read a block at a time, under the job's limits. */
#ifndef SERVER_UPLOAD_STREAM_H
#define SERVER_UPLOAD_STREAM_H

#include "support/progress.h"

#include <sys/types.h>

typedef struct Stream Stream;

typedef struct {
    uint64_t bytes;  /* that any one layer gives */
    uint64_t memory; /* for the dictionaries of all */
} StreamLimits;

/* Each failure, later ones too, is left in `problem`. */
Stream *stream_open(const char *path, StreamLimits limits, const Progress *progress,
                    Problem *problem);
void stream_close(Stream *stream);

bool stream_is_compressed(const Stream *stream);

/* Points to the next block, and returns its size: 0 at the end, by when every checksum has held,
 * and -1 on failure. */
ssize_t stream_next(Stream *stream, const void **block);

/* Like lseek. Not for a compressed stream. */
int64_t stream_seek(Stream *stream, int64_t offset, int whence);

/* Reports progress. False, with the reason, once the job is to stop. */
bool stream_report(const Stream *stream);

/* Says that the upload is damaged, unless a failure is known already. Always false. */
bool stream_fail(Problem *problem, const char *cause);

#endif
