#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The core and the Python package name theirs alike. Shorter names are the client's marks. */
#define SCRATCH_NAME ".onnxfuse-XXXXXX"
#define IN_SCRATCH "*/.onnxfuse-[!/][!/][!/][!/][!/][!/]*"

enum { MAX_RELATIVE_PATH = 1024, OPEN_FOLDERS = 8 };

Path path_format(const char *format, ...)
{
    Path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

Path path_folder(const char *path)
{
    return path_format("%.*s", (int)(path_name(path) - path), path);
}

Path path_without_final_slash(const char *path)
{
    size_t length = strlen(path);

    while (length > 1 && path[length - 1] == '/')
        length--;
    return path_format("%.*s", (int)length, path);
}

bool path_normalize(const char *path, Path *normal)
{
    if (*path == '/' || strlen(path) > MAX_RELATIVE_PATH)
        return false;

    Path steps = path_format("%s", path);
    char *rest = steps.text;
    normal->text[0] = '\0';
    for (const char *step; (step = strsep(&rest, "/"));) {
        if (strcmp(step, "..") == 0 || strlen(step) > NAME_MAX)
            return false;
        if (*step && strcmp(step, ".") != 0)
            text_append(normal->text, sizeof normal->text, "%s%s", *normal->text ? "/" : "", step);
    }
    return true;
}

bool path_is_clutter(const char *path)
{
    Path steps = path_format("/%s/", path);

    return strstr(steps.text, "/__MACOSX/") || strstr(steps.text, "/._") ||
           strstr(steps.text, "/.DS_Store/") || strstr(steps.text, "/.git/") ||
           fnmatch(IN_SCRATCH, steps.text, 0) == 0;
}

bool file_list_add(FileList *list, const char *path, uint64_t size)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        FileEntry *entries = reallocarray(list->entries, capacity, sizeof *entries);
        if (!entries)
            return false;
        list->entries = entries;
        list->capacity = capacity;
    }
    char *copy = strdup(path);
    if (!copy)
        return false;
    list->entries[list->count++] = (FileEntry){copy, size};
    if (__builtin_add_overflow(list->total_size, size, &list->total_size))
        list->total_size = UINT64_MAX;
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const FileEntry *)a)->path, ((const FileEntry *)b)->path);
}

void file_list_sort(FileList *list)
{
    if (list->count)
        qsort(list->entries, list->count, sizeof(FileEntry), compare_entries);
}

const FileEntry *file_list_find(const FileList *sorted, const char *path)
{
    FileEntry key = {.path = (char *)path};

    if (!sorted->count)
        return NULL;
    return bsearch(&key, sorted->entries, sorted->count, sizeof key, compare_entries);
}

void file_list_free(FileList *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->entries[i].path);
    free(list->entries);
    *list = (FileList){0};
}

static bool list_entry(FTS *walk, FTSENT *entry, size_t root_length, FileList *list)
{
    if (entry->fts_level > 0 && path_is_clutter(entry->fts_name))
        return fts_set(walk, entry, FTS_SKIP) == 0;
    if (entry->fts_info == FTS_SLNONE) {
        errno = ENOENT;
        return false;
    }
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS) {
        errno = entry->fts_errno;
        return false;
    }
    return entry->fts_info != FTS_F ||
           file_list_add(list, entry->fts_path + root_length, (uint64_t)entry->fts_statp->st_size);
}

bool files_list(const char *folder, FileList *list, Problem *problem)
{
    Path root = path_format("%s/.", folder);
    FTS *walk = fts_open((char *[]){root.text, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    bool ok = walk || FAIL_ERRNO(problem, "cannot list '%s'", folder);

    *list = (FileList){0};
    for (FTSENT *entry; ok && (entry = fts_read(walk));)
        ok = list_entry(walk, entry, strlen(root.text) + 1, list) ||
             FAIL_ERRNO(problem, "cannot %s '%s%s'",
                        entry->fts_info == FTS_SLNONE ? "follow the link" : "list", folder,
                        entry->fts_path + strlen(root.text));
    if (walk)
        fts_close(walk);
    if (!ok)
        file_list_free(list);
    file_list_sort(list);
    return ok;
}

bool files_are_same(const char *a, const char *b)
{
    struct stat first;
    struct stat second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool read_alike(FILE *a, FILE *b)
{
    char of_a[32 << 10], of_b[sizeof of_a];
    size_t size;

    do {
        size = fread(of_a, 1, sizeof of_a, a);
        if (fread(of_b, 1, sizeof of_b, b) != size || memcmp(of_a, of_b, size) != 0)
            return false;
    } while (size == sizeof of_a);
    return !ferror(a) && !ferror(b);
}

bool files_have_same_bytes(const char *a, const char *b)
{
    struct stat of_a, of_b;

    if (stat(a, &of_a) != 0 || stat(b, &of_b) != 0 || of_a.st_size != of_b.st_size)
        return false;

    FILE *first = fopen(a, "re"), *second = fopen(b, "re");
    bool same = first && second && read_alike(first, second);
    if (first)
        fclose(first);
    if (second)
        fclose(second);
    return same;
}

bool files_is_regular(const char *path)
{
    struct stat status;

    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool files_make_scratch(const char *folder, Path *scratch)
{
    *scratch = path_format("%s" SCRATCH_NAME, folder);
    return mkdtemp(scratch->text) != NULL;
}

/* From the innermost outwards, since most are there. */
static bool make_folder(char *path)
{
    char *slash = strrchr(path, '/');

    if (mkdir(path, 0777) == 0 || errno == EEXIST)
        return true;
    if (errno != ENOENT || !slash || slash == path)
        return false;
    *slash = '\0';
    bool has_parent = make_folder(path);
    *slash = '/';
    return has_parent && (mkdir(path, 0777) == 0 || errno == EEXIST);
}

bool files_make_parents(const char *path)
{
    const char *slash = strrchr(path, '/');
    Path folder = path_format("%.*s", slash ? (int)(slash - path) : 0, path);

    return !slash || slash == path || make_folder(folder.text);
}

int files_create(const char *path)
{
    if (!files_make_parents(path))
        return -1;
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

bool files_write_all(int descriptor, const void *data, size_t size)
{
    for (const char *next = data; size > 0;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, next, size));
        if (written < 0)
            return false;
        next += written;
        size -= (size_t)written;
    }
    return true;
}

bool files_write_text(const char *path, const char *text)
{
    int file = files_create(path);
    if (file < 0)
        return false;

    bool written = files_write_all(file, text, strlen(text));
    return close(file) == 0 && written;
}

enum { LONGEST_TEXT = 16 << 20 };

char *files_read_text(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size > LONGEST_TEXT) {
        errno = EFBIG;
        return NULL;
    }

    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;

    char *text = NULL;
    size_t capacity = 0;
    errno = ENODATA; /* the cause, should the file be empty */
    if (getdelim(&text, &capacity, '\0', file) < 0) {
        free(text);
        text = NULL;
    }
    fclose(file);
    return text;
}

void files_begin_sync(int descriptor)
{
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

bool files_sync(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;

    bool synced = fsync(descriptor) == 0;
    close(descriptor);
    return synced;
}

static int sync_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return files_sync(path) ? 0 : -1;
}

bool files_sync_tree(const char *folder)
{
    return nftw(folder, sync_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 &&
           files_sync(PATH("%s/..", folder));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void files_remove_tree(const char *path)
{
    /* The walk gives up where another thread removes a folder under it. */
    while (nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0 && errno == ENOENT)
        if (access(path, F_OK) != 0)
            break;
}
