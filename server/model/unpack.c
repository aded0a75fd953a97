#include "server/model/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    BLOCK_SIZE = 256 << 10,
    ENTRIES_PER_FILE = 4 /* room for folders, and for the twin that macOS gives each entry */
};

typedef struct {
    struct archive *archive;
    uint64_t archive_size;
    uint64_t entries, skipped_bytes;
    Intake *intake;
    const Progress *progress;
    Problem *problem;
    char block[BLOCK_SIZE];
} Unpacker;

static bool fail_unreadable(const Unpacker *unpacker)
{
    const char *cause = archive_error_string(unpacker->archive);

    return FAIL(unpacker->problem, PROBLEM_INVALID_ARCHIVE,
                "the archive cannot be read (%s); pack and send it again",
                cause ? cause : "it is damaged");
}

static bool skip_block(Unpacker *unpacker, size_t size)
{
    uint64_t limit = unpacker->intake->settings->max_unpacked;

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
        double done = progress_fraction((uint64_t)archive_filter_bytes(unpacker->archive, -1),
                                        unpacker->archive_size);
        if (!progress_report(unpacker->progress, "unpack", done, unpacker->problem))
            return false;

        la_ssize_t size = archive_read_data(unpacker->archive, unpacker->block, BLOCK_SIZE);
        if (size <= 0)
            return size == 0 || fail_unreadable(unpacker);
        if (keep ? !intake_write(unpacker->intake, unpacker->block, (size_t)size, unpacker->problem)
                 : !skip_block(unpacker, (size_t)size))
            return false;
    }
}

static bool unpack_entry(Unpacker *unpacker, struct archive_entry *entry, const char *name)
{
    if (!name)
        return FAIL(unpacker->problem, PROBLEM_INVALID_PATH,
                    "a name in the archive is not the UTF-8 that it claims to be; pack it again");
    if (++unpacker->entries > ENTRIES_PER_FILE * (unpacker->intake->settings->max_files + 1))
        return FAIL(unpacker->problem, PROBLEM_UNPACK_LIMIT,
                    "the archive has too many entries; send fewer, or raise max_files");
    if (archive_entry_filetype(entry) == AE_IFDIR || path_is_clutter(name))
        return read_content(unpacker, false);
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
        return FAIL(unpacker->problem, PROBLEM_INVALID_PATH,
                    "'%.300s' is a link or a special file; pack the files themselves, as with "
                    "tar --dereference --hard-dereference",
                    name);
    return intake_begin(unpacker->intake, name, (uint64_t)archive_entry_size(entry),
                        unpacker->problem) &&
           read_content(unpacker, true);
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
        if (bare && archive_filter_code(unpacker->archive, 0) == ARCHIVE_FILTER_NONE) {
            *packing = PACKING_NONE;
            return true;
        }
        *packing = bare ? PACKING_GZIP : PACKING_ARCHIVE;
        if (!unpack_entry(unpacker, entry, bare ? UNNAMED_MODEL : archive_entry_pathname(entry)))
            return false;
    }
    if (!unpacker->intake->files)
        return FAIL(unpacker->problem, PROBLEM_NO_MODEL,
                    "the upload is an archive without files, or a file that starts with zeros");
    return intake_end(unpacker->intake, unpacker->problem);
}

bool unpack(const char *path, Intake *intake, const Progress *progress, Packing *packing,
            Problem *problem)
{
    struct stat status;

    *packing = PACKING_NONE;
    if (stat(path, &status) != 0)
        return FAIL_ERRNO(problem, "cannot read the upload");
    if (status.st_size == 0)
        return true;

    Unpacker *unpacker = calloc(1, sizeof *unpacker);
    struct archive *archive = archive_read_new();
    bool ok = (unpacker && archive) || FAIL_MEMORY(problem);
    if (ok) {
        unpacker->archive = archive;
        unpacker->archive_size = (uint64_t)status.st_size;
        unpacker->intake = intake;
        unpacker->progress = progress;
        unpacker->problem = problem;
        archive_read_support_filter_gzip(archive);
        archive_read_support_format_tar(archive);
        archive_read_support_format_zip(archive);
        archive_read_support_format_raw(archive);
        ok = archive_read_open_filename(archive, path, BLOCK_SIZE) == ARCHIVE_OK
                 ? unpack_entries(unpacker, packing)
                 : fail_unreadable(unpacker);
    }
    intake_end(intake, NULL);
    archive_read_free(archive);
    free(unpacker);
    return ok;
}
