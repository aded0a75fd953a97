/* Paths, files and folder trees. Functions that return a plain bool leave the cause in errno. */
#ifndef SUPPORT_FILES_H
#define SUPPORT_FILES_H

#include "support/problem.h"

#include <limits.h>

/* One byte longer than the kernel accepts, so a path that was cut short names no file. */
typedef struct {
    char text[PATH_MAX + 1];
} Path;

Path path_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* A formatted path that lives until the end of the enclosing expression. */
#define PATH(...) (path_format(__VA_ARGS__).text)

const char *path_name(const char *path);

/* The folder part with its final slash, or "". */
Path path_folder(const char *path);

Path path_without_final_slash(const char *path);

/* Drops empty and "." steps. False for a path that is absolute, too long, or has a ".." step. */
bool path_normalize(const char *path, Path *normal);

/* What macOS, git and a killed onnxfuse leave among a user's files. */
bool path_is_clutter(const char *path);

typedef struct {
    char *path; /* relative to the listed folder */
    uint64_t size;
} FileEntry;

typedef struct {
    FileEntry *entries;
    size_t count, capacity;
    uint64_t total_size;
} FileList;

/* The regular files below `folder`, clutter left out, sorted by path. Links are followed,
 * and one that leads nowhere is an error. */
bool files_list(const char *folder, FileList *list, Problem *problem);
bool file_list_add(FileList *list, const char *path, uint64_t size);
void file_list_sort(FileList *list);
const FileEntry *file_list_find(const FileList *sorted, const char *path);
void file_list_free(FileList *list);

/* Whether both exist and are one file or folder, by whatever links. */
bool files_are_same(const char *a, const char *b);

/* False also where either cannot be read. */
bool files_have_same_bytes(const char *a, const char *b);

/* Links are followed. False for NULL. */
bool files_is_regular(const char *path);

/* Makes a hidden folder that only this user can enter. `folder` is as path_folder gives it. */
bool files_make_scratch(const char *folder, Path *scratch);

/* Creates each missing folder on the way to the last slash of `path`. */
bool files_make_parents(const char *path);

/* Creates a file that must not exist yet, and its folders. Returns a descriptor or -1. */
int files_create(const char *path);

bool files_write_all(int descriptor, const void *data, size_t size);

/* Creates `path` with this content. */
bool files_write_text(const char *path, const char *text);

/* The content of a text file of up to 16 MiB, for the caller to free; NULL on failure. */
char *files_read_text(const char *path);

/* Has the disk start on what is written so far, so that a later sync waits less. */
void files_begin_sync(int descriptor);

/* Forces one file or folder to disk. */
bool files_sync(const char *path);

/* Forces everything below `folder` to disk, and its own entry in its parent. */
bool files_sync_tree(const char *folder);

void files_remove_tree(const char *path);

#endif
