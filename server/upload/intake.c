#include "server/upload/intake.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_DEPTH = 32,
    BUFFER_BYTES = 256 << 10, /* whole, aligned writes let the page cache use large pages */
    SYNC_STEP = 16 << 20
};

void intake_init(Intake *intake, const Settings *settings, const char *folder)
{
    *intake = (Intake){.settings = settings, .folder = path_format("%s", folder)};
}

static bool check_room(const Intake *intake, uint64_t size, Problem *problem)
{
    uint64_t limit = intake->settings->job.max_unpacked;

    return size <= limit - intake->bytes ||
           FAIL(problem, PROBLEM_UNPACK_LIMIT,
                "with '%s' the files come to more than %s; send less, or raise max_unpacked",
                intake->name.text, text_size(limit).text);
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* Counts the folders that the current file is the first to need. */
static bool count_folders(Intake *intake, Problem *problem)
{
    Path path = intake->name;

    for (char *slash; (slash = strrchr(path.text, '/')); intake->folders++) {
        *slash = '\0';
        if (access(PATH("%s/%s", intake->folder.text, path.text), F_OK) == 0)
            break;
    }
    return intake->folders <= intake->settings->max_files ||
           FAIL(problem, PROBLEM_UNPACK_LIMIT,
                "there are more than %" PRIu64 " folders; send fewer, or raise max_files",
                intake->settings->max_files);
}

static bool create_file(Intake *intake)
{
    Path path = path_format("%s/%s", intake->folder.text, intake->name.text);

    intake->file_size = 0;
    return files_make_parents(path.text) && (intake->file = fopen(path.text, "wxe")) &&
           (intake->buffer = malloc(BUFFER_BYTES)) &&
           setvbuf(intake->file, intake->buffer, _IOFBF, BUFFER_BYTES) == 0;
}

bool intake_begin(Intake *intake, const char *name, uint64_t expected_size, Problem *problem)
{
    if (!intake_end(intake, problem))
        return false;
    if (!path_normalize(name, &intake->name) || !*intake->name.text ||
        depth_of(intake->name.text) > MAX_DEPTH)
        return FAIL(problem, PROBLEM_INVALID_PATH,
                    "'%.300s' is not a path inside the upload: it must be relative, have no '..', "
                    "and keep within 1,024 bytes and %d folders",
                    name, MAX_DEPTH);
    if (++intake->files > intake->settings->max_files)
        return FAIL(problem, PROBLEM_UNPACK_LIMIT,
                    "there are more than %" PRIu64 " files; send fewer, or raise max_files",
                    intake->settings->max_files);
    if (!count_folders(intake, problem) || !check_room(intake, expected_size, problem))
        return false;

    if (create_file(intake))
        return true;
    if (errno == EEXIST || errno == ENOTDIR)
        return FAIL(problem, PROBLEM_INVALID_PATH,
                    "'%s' clashes with an earlier file; give each file a path of its own", name);
    return FAIL_ERRNO(problem, "cannot store '%s'", name);
}

bool intake_write(Intake *intake, const void *data, size_t size, Problem *problem)
{
    if (!check_room(intake, size, problem))
        return false;
    if (size && fwrite(data, size, 1, intake->file) != 1)
        return FAIL_ERRNO(problem, "cannot store '%s'", intake->name.text);
    if (intake->will_be_synced && intake->file_size % SYNC_STEP + size >= SYNC_STEP)
        files_begin_sync(fileno(intake->file));
    intake->bytes += size;
    intake->file_size += size;
    return true;
}

bool intake_copy(Intake *intake, const char *path, const char *name, Problem *problem)
{
    char block[BUFSIZ];
    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL_ERRNO(problem, "cannot read '%s'", name);

    bool ok = intake_begin(intake, name, 0, problem);
    while (ok && !feof(file)) {
        size_t size = fread(block, 1, sizeof block, file);
        ok = ferror(file) ? FAIL_ERRNO(problem, "cannot read '%s'", name)
                          : intake_write(intake, block, size, problem);
    }
    fclose(file);
    return intake_end(intake, ok ? problem : NULL) && ok;
}

bool intake_flush(Intake *intake, Problem *problem)
{
    return fflush(intake->file) == 0 || FAIL_ERRNO(problem, "cannot store '%s'", intake->name.text);
}

bool intake_rewind(Intake *intake, Problem *problem)
{
    intake->bytes -= intake->file_size;
    intake->file_size = 0;
    return (fseek(intake->file, 0, SEEK_SET) == 0 && ftruncate(fileno(intake->file), 0) == 0) ||
           FAIL_ERRNO(problem, "cannot store '%s'", intake->name.text);
}

bool intake_end(Intake *intake, Problem *problem)
{
    bool ok = !intake->file || fclose(intake->file) == 0 ||
              (problem && FAIL_ERRNO(problem, "cannot store '%s'", intake->name.text));

    free(intake->buffer);
    intake->file = NULL;
    intake->buffer = NULL;
    return ok;
}
