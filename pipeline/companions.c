#include "pipeline/companions.h"

#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { COPY_STEP = 16 << 20 };

typedef struct {
    const char *input, *output;
    const Progress *progress;
    uint64_t done, total; /* bytes */
    Problem *problem;
} Copier;

uint64_t companions_size(const Contents *contents)
{
    uint64_t size = 0;

    for (size_t i = 0; i < contents->files.count; i++)
        if (contents_is_companion(contents, &contents->files.entries[i]))
            size += contents->files.entries[i].size;
    return size;
}

static bool copy_content(Copier *copier, const char *path, int from, int to)
{
    for (ssize_t copied; (copied = sendfile(to, from, NULL, COPY_STEP)) != 0;) {
        if (copied < 0)
            return FAIL_ERRNO(copier->problem, "cannot copy '%s'", path);
        copier->done += (uint64_t)copied;
        if (!progress_report(copier->progress, "write",
                             progress_fraction(copier->done, copier->total), copier->problem))
            return false;
    }
    return true;
}

static bool copy_companion(Copier *copier, const char *path)
{
    int from = open(PATH("%s/%s", copier->input, path), O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return FAIL_ERRNO(copier->problem, "cannot read '%s'", path);

    int to = files_create(PATH("%s/%s", copier->output, path));
    bool ok = to >= 0 && copy_content(copier, path, from, to);
    if (to < 0 && errno == EEXIST)
        problem_set(copier->problem, PROBLEM_INVALID_PATH,
                    "no model uses '%s', but a result needs that name; remove the file", path);
    else if (to < 0 || (close(to) != 0 && ok))
        ok = FAIL_ERRNO(copier->problem, "cannot write '%s'", path);
    close(from);
    return ok;
}

bool companions_copy(const Contents *contents, const char *input, const char *output,
                     const Progress *progress, Problem *problem)
{
    Copier copier = {input, output, progress, .total = companions_size(contents),
                     .problem = problem};
    const FileList *files = &contents->files;

    for (size_t i = 0; i < files->count; i++)
        if (contents_is_companion(contents, &files->entries[i]) &&
            !copy_companion(&copier, files->entries[i].path))
            return false;
    return true;
}
