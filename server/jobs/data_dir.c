#include "server/jobs/data_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { RESERVE = 512 << 10, LEAST_ROOM = 1 << 20 };

static Path path_of(const DataDir *dir, const char *name)
{
    return path_format("%s/%s", dir->settings->data_dir, name);
}

uint64_t data_dir_free_bytes(const DataDir *dir)
{
    struct statvfs disk;

    if (fstatvfs(dir->lock, &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX;
    return disk.f_files > 0 && disk.f_favail == 0 ? 0 : disk.f_bavail * disk.f_frsize;
}

/* Where there should be one. */
static bool has_database(const DataDir *dir)
{
    struct stat status;

    return *dir->settings->database_url ||
           (stat(path_of(dir, "jobs.db").text, &status) == 0 && status.st_size > 0);
}

static bool refuse_job_without_record(void *context, JobId id, Problem *problem)
{
    const DataDir *dir = context;

    return FAIL(problem, PROBLEM_IO_ERROR,
                "'%s' is missing or empty, yet '%s' holds jobs such as %s; restore the database, "
                "or move that folder away to start afresh",
                path_of(dir, "jobs.db").text, job_folders(dir->settings).text, id.text);
}

static bool lock(DataDir *dir, Problem *problem)
{
    const char *folder = dir->settings->data_dir;

    if (!files_make_parents(PATH("%s/", folder)) ||
        (mkdir(job_folders(dir->settings).text, 0700) != 0 && errno != EEXIST) ||
        (dir->lock = open(path_of(dir, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return FAIL_ERRNO(problem, "cannot use '%s' as data_dir", folder);
    if (flock(dir->lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? FAIL(problem, PROBLEM_IO_ERROR,
                          "another daemon is using '%s'; give each its own data_dir", folder)
                   : FAIL_ERRNO(problem, "cannot lock '%s'", folder);
    files_sync(PATH("%s/..", folder)); /* an unreadable parent is one that we did not add to */
    return files_sync(folder) || FAIL_ERRNO(problem, "cannot sync '%s'", folder);
}

bool data_dir_open(DataDir *dir, const Settings *settings, Problem *problem)
{
    *dir = (DataDir){.settings = settings, .lock = -1, .reserve_is_spent = true};
    if (!lock(dir, problem))
        return false;
    if (data_dir_free_bytes(dir) < LEAST_ROOM)
        data_dir_spend_reserve(dir);
    return has_database(dir) || data_dir_each_job(dir, refuse_job_without_record, dir, problem);
}

void data_dir_close(DataDir *dir)
{
    if (dir->lock >= 0)
        close(dir->lock);
}

bool data_dir_is_intact(const DataDir *dir, Problem *problem)
{
    struct stat locked;
    struct stat found;

    return (fstat(dir->lock, &locked) == 0 && stat(path_of(dir, "lock").text, &found) == 0 &&
            locked.st_dev == found.st_dev && locked.st_ino == found.st_ino && has_database(dir)) ||
           FAIL(problem, PROBLEM_UNAVAILABLE, "data_dir, or its database, was deleted or replaced");
}

bool data_dir_has_room(const DataDir *dir, Problem *problem)
{
    return data_dir_free_bytes(dir) >= LEAST_ROOM ||
           FAIL(problem, PROBLEM_UNAVAILABLE,
                "the disk of data_dir is full; delete jobs, or add space");
}

void data_dir_spend_reserve(DataDir *dir)
{
    unlink(path_of(dir, "reserve").text);
    dir->reserve_is_spent = true;
}

void data_dir_restore_reserve(DataDir *dir)
{
    if (!dir->reserve_is_spent || data_dir_free_bytes(dir) < LEAST_ROOM + RESERVE)
        return;

    int file = open(path_of(dir, "reserve").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) {
        dir->reserve_is_spent = posix_fallocate(file, 0, RESERVE) != 0;
        close(file);
    }
}

bool data_dir_each_job(const DataDir *dir, bool (*visit)(void *context, JobId id, Problem *problem),
                       void *context, Problem *problem)
{
    Path path = job_folders(dir->settings);
    DIR *folder = opendir(path.text);
    bool ok = true;

    if (!folder)
        return FAIL_ERRNO(problem, "cannot list '%s'", path.text);
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        JobId id;
        if (job_id_parse(entry->d_name, strlen(entry->d_name), &id))
            ok = visit(context, id, problem);
    }
    closedir(folder);
    return ok;
}
