#include "server/model/tar.h"

#include "server/base/files.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT_NAME "report.json"

enum { RECORD = 512, END_MARK = 2 * RECORD, MAX_HEADER = 16 * RECORD };

/* A header, the content, and zeros up to the next member. */
typedef struct {
    uint64_t start, size;
    char *header;
    size_t header_size;
    const char *path; /* NULL for the report */
} Member;

struct Tar {
    Path folder;
    FileList files;
    char *report;
    int64_t date;
    Member *members;
    size_t count;
    uint64_t size;
    size_t current; /* the member last read */
    int file;       /* its descriptor, or -1 */
};

/* libarchive encodes the header. The padding that it then writes in place of the content ends as
 * soon as the buffer is full. */
static bool encode_header(Member *member, const char *name, int64_t date)
{
    char header[MAX_HEADER];
    size_t used = 0;
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();

    if (writer && entry) {
        archive_entry_copy_pathname(entry, name);
        archive_entry_set_size(entry, (la_int64_t)member->size);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_mtime(entry, date, 0);
        archive_write_set_format_pax_restricted(writer);
        archive_write_set_bytes_per_block(writer, 0);
        if (archive_write_open_memory(writer, header, sizeof header, &used) == ARCHIVE_OK &&
            archive_write_header(writer, entry) >= ARCHIVE_WARN)
            member->header = malloc(used);
    }
    if (member->header) {
        memcpy(member->header, header, used);
        member->header_size = used;
    }
    archive_write_free(writer);
    archive_entry_free(entry);
    return member->header != NULL;
}

static bool add_member(Tar *tar, const char *name, const char *path, uint64_t size)
{
    Member *member = &tar->members[tar->count++];

    *member = (Member){.start = tar->size, .size = size, .path = path};
    if (!encode_header(member, name, tar->date))
        return false;
    tar->size += member->header_size + (size + RECORD - 1) / RECORD * RECORD;
    return true;
}

/* What the user called report.json steps aside to report.json.1, or the next free number. */
static Path name_in_tar(const Tar *tar, const char *path)
{
    const char *rest = text_after(path, REPORT_NAME);
    unsigned number = 1;

    if (!rest || (*rest && *rest != '/'))
        return path_format("%s", path);
    while (access(PATH("%s/" REPORT_NAME ".%u", tar->folder.text, number), F_OK) == 0)
        number++;
    return path_format(REPORT_NAME ".%u%s", number, rest);
}

static bool lay_out(Tar *tar)
{
    tar->members = calloc(tar->files.count + 1, sizeof *tar->members);
    if (!tar->members || !tar->report)
        return false;

    for (size_t i = 0; i < tar->files.count; i++) {
        const FileEntry *file = &tar->files.entries[i];
        if (!add_member(tar, name_in_tar(tar, file->path).text, file->path, file->size))
            return false;
    }
    if (!add_member(tar, REPORT_NAME, NULL, strlen(tar->report)))
        return false;
    tar->size += END_MARK;
    return true;
}

Tar *tar_open(const char *folder, const char *report, int64_t unix_seconds, Problem *problem)
{
    Tar *tar = malloc(sizeof *tar);
    if (!tar) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *tar = (Tar){.folder = path_format("%s", folder),
                 .report = strdup(report),
                 .date = unix_seconds,
                 .file = -1};
    if (files_list(folder, &tar->files, problem) && (lay_out(tar) || FAIL_MEMORY(problem)))
        return tar;
    tar_close(tar);
    return NULL;
}

static void move_to(Tar *tar, size_t member)
{
    if (tar->file >= 0)
        close(tar->file);
    tar->file = -1;
    tar->current = member;
}

void tar_close(Tar *tar)
{
    move_to(tar, 0);
    for (size_t i = 0; i < tar->count; i++)
        free(tar->members[i].header);
    free(tar->members);
    free(tar->report);
    file_list_free(&tar->files);
    free(tar);
}

uint64_t tar_size(const Tar *tar)
{
    return tar->size;
}

static uint64_t end_of(const Tar *tar, size_t member)
{
    return member + 1 < tar->count ? tar->members[member + 1].start : tar->size;
}

static size_t at_most(size_t size, uint64_t limit)
{
    return size < limit ? size : (size_t)limit;
}

static ssize_t copy_out(char *buffer, const char *from, size_t size)
{
    memcpy(buffer, from, size);
    return (ssize_t)size;
}

static ssize_t read_content(Tar *tar, const char *path, uint64_t offset, char *buffer, size_t size)
{
    if (!path)
        return copy_out(buffer, tar->report + offset, size);
    if (tar->file < 0)
        tar->file = open(PATH("%s/%s", tar->folder.text, path), O_RDONLY | O_CLOEXEC);

    ssize_t got = pread(tar->file, buffer, size, (off_t)offset);
    return got > 0 ? got : -1;
}

ssize_t tar_read(Tar *tar, uint64_t offset, char *buffer, size_t size)
{
    if (offset >= tar->size)
        return -1;
    if (offset < tar->members[tar->current].start)
        move_to(tar, 0);
    while (offset >= end_of(tar, tar->current))
        move_to(tar, tar->current + 1);

    const Member *member = &tar->members[tar->current];
    uint64_t within = offset - member->start;
    if (within < member->header_size)
        return copy_out(buffer, member->header + within,
                        at_most(size, member->header_size - within));
    within -= member->header_size;
    if (within < member->size)
        return read_content(tar, member->path, within, buffer,
                            at_most(size, member->size - within));
    size = at_most(size, end_of(tar, tar->current) - offset);
    memset(buffer, 0, size);
    return (ssize_t)size;
}
