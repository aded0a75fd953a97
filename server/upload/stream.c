#include "server/upload/stream.h"

#include <archive.h>
#include <errno.h>
#include <fcntl.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

enum { BLOCK_SIZE = 256 << 10, MAX_LAYERS = 2, GZIP_WINDOW = 16 + MAX_WBITS };

typedef struct {
    int file;
    uint64_t size, position;
    StreamLimits limits;
    const Progress *progress;
    Problem *problem;
} Source;

/* The file itself, or one decoder over the stream below. */
struct Stream {
    Source *source;
    Stream *below;
    int depth;
    ssize_t (*read)(Stream *stream, char *buffer, size_t size);
    struct archive *decoder;
    z_stream gzip;
    bool in_member; /* of a gzip file, which may have several */
    lzma_stream xz;
    lzma_action xz_action; /* LZMA_FINISH once all is fed */
    bool xz_ended;
    uint64_t given;
    size_t unread; /* the size of a block that was only looked at */
    char block[BLOCK_SIZE];
};

static const struct {
    size_t offset;
    const char *magic;
    int filter;
} codecs[] = {
    {0, "\x1f\x8b\x08", ARCHIVE_FILTER_GZIP},
    {0, "\xfd\x37zXZ", ARCHIVE_FILTER_XZ},
    {0, "\x28\xb5\x2f\xfd", ARCHIVE_FILTER_ZSTD},
    {0, "P*M\x18", ARCHIVE_FILTER_ZSTD}, /* as pzstd begins */
    {4, "1AY&SY", ARCHIVE_FILTER_BZIP2}, /* its first block */
};

bool stream_fail(Problem *problem, const char *cause)
{
    return !problem->code && FAIL(problem, PROBLEM_INVALID_ARCHIVE,
                                  "the archive cannot be read (%s); pack and send it again",
                                  cause ? cause : "it is damaged");
}

static ssize_t fail_damaged(const Stream *stream, const char *cause)
{
    stream_fail(stream->source->problem, cause);
    return -1;
}

static ssize_t read_file(Stream *stream, char *buffer, size_t size)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(stream->source->file, buffer, size));

    if (got < 0)
        problem_set_errno(stream->source->problem, "cannot read the upload");
    else
        stream->source->position += (uint64_t)got;
    return got;
}

static ssize_t read_decoded(Stream *stream, char *buffer, size_t size)
{
    la_ssize_t got = archive_read_data(stream->decoder, buffer, size);

    return got >= 0 ? got : fail_damaged(stream, archive_error_string(stream->decoder));
}

/* False for damaged data. Zeros may follow a member, as a tape's padding does. */
static bool inflate_some(Stream *stream)
{
    z_stream *gzip = &stream->gzip;

    for (; !stream->in_member && gzip->avail_in && !*gzip->next_in; gzip->avail_in--)
        gzip->next_in++;
    if (!stream->in_member && !gzip->avail_in)
        return true;

    int status = inflate(gzip, Z_NO_FLUSH);
    stream->in_member = status != Z_STREAM_END;
    return (stream->in_member ? status : inflateReset(gzip)) == Z_OK;
}

static ssize_t read_gzip(Stream *stream, char *buffer, size_t size)
{
    z_stream *gzip = &stream->gzip;

    gzip->next_out = (Bytef *)buffer;
    gzip->avail_out = (uInt)size;
    while (gzip->avail_out == size) {
        if (!gzip->avail_in) {
            const void *block;
            ssize_t got = stream_next(stream->below, &block);
            if (got <= 0)
                return got == 0 && stream->in_member ? fail_damaged(stream, "it is cut short")
                                                     : got;
            gzip->next_in = block;
            gzip->avail_in = (uInt)got;
        }
        if (!inflate_some(stream))
            return fail_damaged(stream, gzip->msg);
    }
    return (ssize_t)(size - gzip->avail_out);
}

static ssize_t fail_xz(const Stream *stream, lzma_ret status)
{
    if (status != LZMA_MEMLIMIT_ERROR)
        return fail_damaged(stream, status == LZMA_BUF_ERROR ? "it is cut short" : NULL);
    problem_set(stream->source->problem, PROBLEM_UNPACK_LIMIT,
                "the upload's xz needs %s of memory, over half of max_job_memory; compress it at a "
                "lower level, or raise that",
                text_size(lzma_memusage(&stream->xz)).text);
    return -1;
}

static ssize_t read_xz(Stream *stream, char *buffer, size_t size)
{
    lzma_stream *xz = &stream->xz;

    xz->next_out = (uint8_t *)buffer;
    xz->avail_out = size;
    while (xz->avail_out == size && !stream->xz_ended) {
        if (!xz->avail_in && stream->xz_action == LZMA_RUN) {
            const void *block;
            ssize_t got = stream_next(stream->below, &block);
            if (got < 0)
                return got;
            xz->next_in = block;
            xz->avail_in = (size_t)got;
            stream->xz_action = got ? LZMA_RUN : LZMA_FINISH;
        }
        lzma_ret status = lzma_code(xz, stream->xz_action);
        stream->xz_ended = status == LZMA_STREAM_END;
        if (status != LZMA_OK && !stream->xz_ended)
            return fail_xz(stream, status);
    }
    return (ssize_t)(size - xz->avail_out);
}

bool stream_report(const Stream *stream)
{
    const Source *source = stream->source;

    return progress_report(source->progress, "unpack",
                           progress_fraction(source->position, source->size), source->problem);
}

static bool check_limit(const Stream *stream)
{
    return !stream->below || stream->given <= stream->source->limits.bytes ||
           FAIL(stream->source->problem, PROBLEM_UNPACK_LIMIT,
                "the upload unpacks to more than max_unpacked; send less, or raise that");
}

ssize_t stream_next(Stream *stream, const void **block)
{
    size_t size = stream->unread;

    *block = stream->block;
    stream->unread = 0;
    for (ssize_t got = 1; got > 0 && size < BLOCK_SIZE;) {
        got = stream->read(stream, stream->block + size, BLOCK_SIZE - size);
        if (got < 0)
            return -1;
        size += (size_t)got;
        stream->given += (uint64_t)got;
    }
    return check_limit(stream) && stream_report(stream) ? (ssize_t)size : -1;
}

int64_t stream_seek(Stream *stream, int64_t offset, int whence)
{
    off_t position = lseek(stream->source->file,
                           whence == SEEK_CUR ? offset - (off_t)stream->unread : offset, whence);

    stream->unread = 0;
    stream->source->position = position > 0 ? (uint64_t)position : 0;
    return position;
}

static la_ssize_t feed_decoder(struct archive *decoder, void *below, const void **block)
{
    (void)decoder;
    return stream_next(below, block);
}

static bool start_decoder(Stream *layer, int filter)
{
    Problem *problem = layer->source->problem;
    struct archive_entry *entry;

    if (filter == ARCHIVE_FILTER_GZIP) {
        layer->read = read_gzip;
        return inflateInit2(&layer->gzip, GZIP_WINDOW) == Z_OK || FAIL_MEMORY(problem);
    }
    if (filter == ARCHIVE_FILTER_XZ) {
        layer->read = read_xz;
        return lzma_stream_decoder(&layer->xz, layer->source->limits.memory / MAX_LAYERS,
                                   LZMA_CONCATENATED) == LZMA_OK ||
               FAIL_MEMORY(problem);
    }
    layer->read = read_decoded;
    layer->decoder = archive_read_new();
    if (!layer->decoder)
        return FAIL_MEMORY(problem);
    archive_read_support_format_raw(layer->decoder);
    return (archive_read_append_filter(layer->decoder, filter) == ARCHIVE_OK &&
            archive_read_open(layer->decoder, layer->below, NULL, feed_decoder, NULL) ==
                ARCHIVE_OK &&
            archive_read_next_header(layer->decoder, &entry) == ARCHIVE_OK) ||
           stream_fail(problem, archive_error_string(layer->decoder));
}

static int filter_for(const Stream *stream)
{
    for (size_t i = 0; i < COUNT(codecs); i++) {
        size_t length = strlen(codecs[i].magic);
        if (stream->unread >= codecs[i].offset + length &&
            memcmp(stream->block + codecs[i].offset, codecs[i].magic, length) == 0)
            return codecs[i].filter;
    }
    return ARCHIVE_FILTER_NONE;
}

/* Zeroed but for its block, which is large. */
static Stream *new_stream(void)
{
    Stream *stream = malloc(sizeof *stream);

    return stream ? memset(stream, 0, offsetof(Stream, block)) : NULL;
}

/* Puts a decoder on `*top` for as long as it gives compressed data. */
static bool add_layers(Stream **top)
{
    for (;;) {
        Stream *below = *top;
        const void *block;
        ssize_t size = stream_next(below, &block);
        if (size < 0)
            return false;

        below->unread = (size_t)size;
        int filter = filter_for(below);
        if (filter == ARCHIVE_FILTER_NONE)
            return true;
        if (below->depth == MAX_LAYERS)
            return stream_fail(below->source->problem, "it is compressed three times or more");

        Stream *layer = new_stream();
        if (!layer)
            return FAIL_MEMORY(below->source->problem);
        layer->source = below->source;
        layer->below = below;
        layer->depth = below->depth + 1;
        *top = layer;
        if (!start_decoder(layer, filter))
            return false;
    }
}

Stream *stream_open(const char *path, StreamLimits limits, const Progress *progress,
                    Problem *problem)
{
    Stream *stream = new_stream();
    Source *source = stream ? malloc(sizeof *source) : NULL;
    struct stat status;

    if (!source) {
        free(stream);
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    problem->code = PROBLEM_NONE;
    *source = (Source){open(path, O_RDONLY | O_CLOEXEC), .limits = limits, progress, problem};
    stream->source = source;
    stream->read = read_file;
    if (source->file >= 0 && fstat(source->file, &status) == 0) {
        source->size = (uint64_t)status.st_size;
        if (add_layers(&stream))
            return stream;
    } else {
        problem_set_errno(problem, "cannot read the upload");
    }
    stream_close(stream);
    return NULL;
}

void stream_close(Stream *stream)
{
    archive_read_free(stream->decoder);
    inflateEnd(&stream->gzip);
    lzma_end(&stream->xz);
    if (stream->below) {
        stream_close(stream->below);
    } else {
        if (stream->source->file >= 0)
            close(stream->source->file);
        free(stream->source);
    }
    free(stream);
}

bool stream_is_compressed(const Stream *stream)
{
    return stream->below != NULL;
}
