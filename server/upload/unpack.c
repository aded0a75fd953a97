#include "server/upload/unpack.h"

#include "server/upload/stream.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BLOCK_SIZE = 256 << 10,
    TAR_RECORD = 512,
    ENTRIES_PER_FILE = 4,  /* room for folders, and for the twin that macOS gives each entry */
    ENTRY_OVERHEAD = 4096, /* its headers and padding */
    END_PADDING = 16 << 20 /* tar fills its last block, which may be large */
};

typedef struct {
    Stream *stream;
    struct archive *archive;
    uint64_t streamed, content_end; /* bytes; from the latter on, all were zeros */
    uint64_t entries, skipped_bytes;
    Intake *intake;
    Problem *problem;
    char block[BLOCK_SIZE];
} Unpacker;

static bool fail_unreadable(const Unpacker *unpacker)
{
    return stream_fail(unpacker->problem, archive_error_string(unpacker->archive));
}

static uint64_t max_entries(const Settings *settings)
{
    return ENTRIES_PER_FILE * (settings->max_files + 1);
}

static la_ssize_t feed_archive(struct archive *archive, void *context, const void **block)
{
    Unpacker *unpacker = context;
    ssize_t size = stream_next(unpacker->stream, block);
    const char *bytes = *block;

    (void)archive;
    if (size <= 0)
        return size;
    if (bytes[0] || memcmp(bytes, bytes + 1, (size_t)size - 1) != 0) {
        ssize_t end = size;
        while (!bytes[end - 1])
            end--;
        unpacker->content_end = unpacker->streamed + (uint64_t)end;
    }
    unpacker->streamed += (uint64_t)size;
    return size;
}

static la_int64_t seek_archive(struct archive *archive, void *context, la_int64_t offset,
                               int whence)
{
    Unpacker *unpacker = context;
    int64_t position = stream_seek(unpacker->stream, offset, whence);

    (void)archive;
    if (position < 0)
        return ARCHIVE_FATAL;
    unpacker->streamed = (uint64_t)position;
    unpacker->content_end = unpacker->streamed;
    return position;
}

static bool skip_block(Unpacker *unpacker, size_t size)
{
    uint64_t limit = unpacker->intake->settings->job.max_unpacked;

    unpacker->skipped_bytes += size;
    return unpacker->skipped_bytes <= limit ||
           FAIL(unpacker->problem, PROBLEM_UNPACK_LIMIT,
                "the archive unpacks to more than %s; send less, or raise max_unpacked",
                text_size(limit).text);
}

/* Entries that are left out are read here too, so that they stay under the same limits. */
static bool read_content(Unpacker *unpacker, bool keep)
{
    for (;;) {
        if (!stream_report(unpacker->stream))
            return false;

        la_ssize_t size = archive_read_data(unpacker->archive, unpacker->block, BLOCK_SIZE);
        if (size <= 0)
            return size == 0 || fail_unreadable(unpacker);
        if (keep ? !intake_write(unpacker->intake, unpacker->block, (size_t)size, unpacker->problem)
                 : !skip_block(unpacker, (size_t)size))
            return false;
    }
}

/* tar stores a file's second name as a link to its first. A copy keeps each under the limits. */
static bool copy_earlier_file(Unpacker *unpacker, const char *name, const char *earlier)
{
    Intake *intake = unpacker->intake;
    Path path;
    struct stat status;
    int file = path_normalize(earlier, &path)
                   ? open(PATH("%s/%s", intake->folder.text, path.text), O_RDONLY | O_CLOEXEC)
                   : -1;
    bool ok = (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode)) ||
              FAIL(unpacker->problem, PROBLEM_INVALID_PATH,
                   "'%.300s' is a link to no file that comes before it; pack it with "
                   "tar --dereference --hard-dereference",
                   name);

    ok = ok && intake_begin(intake, name, (uint64_t)status.st_size, unpacker->problem);
    for (ssize_t size; ok && (size = read(file, unpacker->block, BLOCK_SIZE)) != 0;)
        ok = (size > 0 || FAIL_ERRNO(unpacker->problem, "cannot store '%s'", name)) &&
             intake_write(intake, unpacker->block, (size_t)size, unpacker->problem) &&
             stream_report(unpacker->stream);
    if (file >= 0)
        close(file);
    return ok;
}

static bool unpack_entry(Unpacker *unpacker, struct archive_entry *entry, const char *name)
{
    if (!name)
        return FAIL(unpacker->problem, PROBLEM_INVALID_PATH,
                    "a name in the archive is not the UTF-8 that it claims to be; pack it again");
    if (++unpacker->entries > max_entries(unpacker->intake->settings))
        return FAIL(unpacker->problem, PROBLEM_UNPACK_LIMIT,
                    "the archive has too many entries; send fewer, or raise max_files");
    if (archive_entry_filetype(entry) == AE_IFDIR || path_is_clutter(name))
        return read_content(unpacker, false);
    if (archive_entry_hardlink(entry))
        return copy_earlier_file(unpacker, name, archive_entry_hardlink(entry)) &&
               read_content(unpacker, false);
    if (archive_entry_filetype(entry) != AE_IFREG)
        return FAIL(unpacker->problem, PROBLEM_INVALID_PATH,
                    "'%.300s' is a link or a special file; pack the files themselves, as with "
                    "tar --dereference",
                    name);
    return intake_begin(unpacker->intake, name, (uint64_t)archive_entry_size(entry),
                        unpacker->problem) &&
           read_content(unpacker, true);
}

static bool has_format(const Unpacker *unpacker, int format)
{
    return (archive_format(unpacker->archive) & ARCHIVE_FORMAT_BASE_MASK) == format;
}

static bool decode_code_page(const char *name, Path *decoded, Problem *problem)
{
    iconv_t converter = iconv_open("UTF-8", "CP437");
    char *in = (char *)name, *out = decoded->text;
    size_t in_left = strlen(name), out_left = sizeof decoded->text - 1;

    if ((intptr_t)converter == -1)
        return FAIL(problem, PROBLEM_INVALID_PATH,
                    "the name '%.300s' is in a code page that the daemon's C library lacks; pack "
                    "it with names in UTF-8",
                    name);
    iconv(converter, &in, &in_left, &out, &out_left); /* one that does not fit is refused later */
    iconv_close(converter);
    *out = '\0';
    return true;
}

/* A zip's names are in code page 437 unless they say otherwise. But zip tools on Linux and macOS
 * write UTF-8 and do not say so, which rules out giving libarchive one character set for all. It
 * turns Windows' backslashes into slashes only in the names that it can read. */
static bool mend_zip_name(Unpacker *unpacker, struct archive_entry *entry)
{
    const char *name = archive_entry_pathname(entry);
    Path decoded;

    if (!has_format(unpacker, ARCHIVE_FORMAT_ZIP) || !name || text_is_utf8(name))
        return true;
    if (!decode_code_page(name, &decoded, unpacker->problem))
        return false;
    for (char *slash = decoded.text; !strchr(name, '/') && (slash = strchr(slash, '\\'));)
        *slash = '/';
    if (!*path_name(decoded.text))
        archive_entry_set_filetype(entry, AE_IFDIR);
    archive_entry_copy_pathname(entry, decoded.text);
    return true;
}

/* libarchive stops at a tar's first zeros or at its last byte alike, and before the checksum of the
 * compression around it. */
static bool check_end(Unpacker *unpacker)
{
    bool is_tar = has_format(unpacker, ARCHIVE_FORMAT_TAR);
    uint64_t end = (uint64_t)archive_read_header_position(unpacker->archive);
    const void *block;
    la_ssize_t size = is_tar || stream_is_compressed(unpacker->stream);

    while (size > 0)
        size = feed_archive(unpacker->archive, unpacker, &block);
    if (size < 0 || unpacker->problem->code)
        return false;
    if (is_tar && unpacker->streamed < end + TAR_RECORD)
        return stream_fail(unpacker->problem, "it is cut short: the tar has no end marker");
    return !is_tar || unpacker->content_end <= end ||
           stream_fail(
               unpacker->problem,
               "more follows the tar's end marker: a header is zeroed, or two tars are joined");
}

static bool unpack_entries(Unpacker *unpacker, Packing *packing)
{
    struct archive_entry *entry;

    for (int status;
         (status = archive_read_next_header(unpacker->archive, &entry)) != ARCHIVE_EOF;) {
        /* A warning is about a name that was left in its own character set. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_unreadable(unpacker);

        bool bare = archive_format(unpacker->archive) == ARCHIVE_FORMAT_RAW;
        if (bare && !stream_is_compressed(unpacker->stream))
            return true;
        *packing = bare ? PACKING_COMPRESSED : PACKING_ARCHIVE;
        if (!mend_zip_name(unpacker, entry) ||
            !unpack_entry(unpacker, entry, bare ? UNNAMED_MODEL : archive_entry_pathname(entry)))
            return false;
    }
    if (!unpacker->intake->files)
        return FAIL(unpacker->problem, PROBLEM_NO_MODEL,
                    "the upload is an archive without files, or a file that starts with zeros");
    return check_end(unpacker) && intake_end(unpacker->intake, unpacker->problem);
}

static bool open_archive(Unpacker *unpacker)
{
    struct archive *archive = unpacker->archive = archive_read_new();
    if (!archive)
        return FAIL_MEMORY(unpacker->problem);

    archive_read_support_format_tar(archive);
    archive_read_support_format_zip(archive);
    archive_read_support_format_raw(archive);
    if (!stream_is_compressed(unpacker->stream))
        archive_read_set_seek_callback(archive, seek_archive);
    return archive_read_open(archive, unpacker, NULL, feed_archive, NULL) == ARCHIVE_OK ||
           fail_unreadable(unpacker);
}

bool unpack(const char *path, Intake *intake, const Progress *progress, Packing *packing,
            Problem *problem)
{
    const Settings *settings = intake->settings;
    StreamLimits limits = {.bytes = settings->job.max_unpacked +
                                    ENTRY_OVERHEAD * max_entries(settings) + END_PADDING,
                           .memory = settings->job.max_job_memory};
    struct stat status;

    *packing = PACKING_NONE;
    if (stat(path, &status) == 0 && status.st_size == 0)
        return true;

    Unpacker *unpacker = malloc(sizeof *unpacker);
    if (!unpacker)
        return FAIL_MEMORY(problem);
    memset(unpacker, 0, offsetof(Unpacker, block));
    unpacker->intake = intake;
    unpacker->problem = problem;
    unpacker->stream = stream_open(path, limits, progress, problem);

    bool ok = unpacker->stream && open_archive(unpacker) && unpack_entries(unpacker, packing);
    intake_end(intake, NULL);
    archive_read_free(unpacker->archive);
    if (unpacker->stream)
        stream_close(unpacker->stream);
    free(unpacker);
    return ok;
}
