#include "server/jobs/blobs/tar.h"

#include "server/jobs/blobs/crc32c.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#define REPORT_NAME "report.json"

enum { RECORD = 512, END_MARK = 2 * RECORD, MAX_HEADER = 16 * RECORD };

/* A header, the content, and zeros up to the next member. The last member is the report. */
typedef struct {
    uint64_t start, size;
    uint64_t in_blob; /* where its content starts there */
    char *header;
    size_t header_size;
} Member;

struct Tar {
    Reader *content;
    char *report;
    char renamed_report[sizeof REPORT_NAME ".4294967295"];
    int64_t date;
    Member *members;
    size_t count;
    uint64_t size;
    size_t current; /* the member last read */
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

static bool add_member(Tar *tar, const char *name, uint64_t in_blob, uint64_t size)
{
    Member *member = &tar->members[tar->count++];

    *member = (Member){.start = tar->size, .size = size, .in_blob = in_blob};
    if (!encode_header(member, name, tar->date))
        return false;
    tar->size += member->header_size + (size + RECORD - 1) / RECORD * RECORD;
    return true;
}

/* What follows `name` in a path that is that file, or lies in that folder; else NULL. */
static const char *path_below(const char *path, const char *name)
{
    const char *rest = text_after(path, name);

    return rest && (!*rest || *rest == '/') ? rest : NULL;
}

/* What the user called report.json steps aside to report.json.1, or the next free number. */
static Path spare_report_name(const FileList *files)
{
    for (unsigned number = 1;; number++) {
        Path name = path_format(REPORT_NAME ".%u", number);
        size_t i = 0;

        while (i < files->count && !path_below(files->entries[i].path, name.text))
            i++;
        if (i == files->count)
            return name;
    }
}

static bool lay_out(Tar *tar)
{
    const FileList *files = &tar->content->manifest.files;
    Path spare = spare_report_name(files);
    uint64_t in_blob = 0;

    tar->members = calloc(files->count + 1, sizeof *tar->members);
    if (!tar->members || !tar->report)
        return false;
    for (size_t i = 0; i < files->count; i++) {
        const FileEntry *file = &files->entries[i];
        const char *rest = path_below(file->path, REPORT_NAME);
        if (rest)
            text_copy(tar->renamed_report, sizeof tar->renamed_report, spare.text);
        if (!add_member(tar, rest ? PATH("%s%s", spare.text, rest) : file->path, in_blob,
                        file->size))
            return false;
        in_blob += file->size;
    }
    if (!add_member(tar, REPORT_NAME, 0, strlen(tar->report)))
        return false;
    tar->size += END_MARK;
    return true;
}

Tar *tar_open(Reader *content, const char *report, int64_t unix_seconds, Problem *problem)
{
    Tar *tar = malloc(sizeof *tar);

    if (tar)
        *tar = (Tar){.content = content, .report = strdup(report), .date = unix_seconds};
    if (tar && lay_out(tar))
        return tar;
    tar_close(tar);
    (void)FAIL_MEMORY(problem);
    return NULL;
}

void tar_close(Tar *tar)
{
    if (!tar)
        return;
    for (size_t i = 0; i < tar->count; i++)
        free(tar->members[i].header);
    free(tar->members);
    free(tar->report);
    free(tar);
}

uint64_t tar_size(const Tar *tar)
{
    return tar->size;
}

const char *tar_renamed_report(const Tar *tar)
{
    return tar->renamed_report;
}

static bool is_report(const Tar *tar, size_t member)
{
    return member + 1 == tar->count;
}

static uint64_t end_of(const Tar *tar, size_t member)
{
    return is_report(tar, member) ? tar->size : tar->members[member + 1].start;
}

uint32_t tar_crc(const Tar *tar)
{
    static const char zeros[RECORD + END_MARK];
    uint32_t crc = 0;

    for (size_t i = 0; i < tar->count; i++) {
        const Member *member = &tar->members[i];
        size_t padding = end_of(tar, i) - member->start - member->header_size - member->size;
        uint32_t content = is_report(tar, i) ? crc32c(tar->report, member->size)
                                             : tar->content->manifest.file_crcs[i];

        crc = crc32c_join(crc, crc32c(member->header, member->header_size), member->header_size);
        crc = crc32c_join(crc, content, member->size);
        crc = crc32c_join(crc, crc32c(zeros, padding), padding);
    }
    return crc;
}

static size_t copy_out(char *buffer, const char *from, size_t size)
{
    memcpy(buffer, from, size);
    return size;
}

size_t tar_read(Tar *tar, uint64_t offset, char *buffer, size_t size, Problem *problem)
{
    if (offset < tar->members[tar->current].start)
        tar->current = 0;
    while (offset >= end_of(tar, tar->current))
        tar->current++;

    const Member *member = &tar->members[tar->current];
    uint64_t within = offset - member->start;
    if (within < member->header_size)
        return copy_out(buffer, member->header + within,
                        at_most(size, member->header_size - within));
    within -= member->header_size;
    if (within < member->size) {
        size = at_most(size, member->size - within);
        return is_report(tar, tar->current)
                   ? copy_out(buffer, tar->report + within, size)
                   : reader_read(tar->content, member->in_blob + within, buffer, size, problem);
    }
    size = at_most(size, end_of(tar, tar->current) - offset);
    memset(buffer, 0, size);
    return size;
}
