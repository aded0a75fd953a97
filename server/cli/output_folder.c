#include "server/cli/output_folder.h"

#include "pipeline/folder.h"
#include "support/permissions.h"

#include <dirent.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* A freshly formatted volume has a lost+found. */
static int is_content(const struct dirent *entry)
{
    return is_entry(entry) && !path_is_clutter(entry->d_name) &&
           strcmp(entry->d_name, "lost+found") != 0;
}

static int models_last(const struct dirent **a, const struct dirent **b)
{
    return folder_is_model_name((*a)->d_name) - folder_is_model_name((*b)->d_name);
}

static void free_entries(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

static bool check_empty(const char *folder, Problem *problem)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_content, NULL);

    free_entries(entries, count);
    return count == 0 ||
           FAIL(problem, PROBLEM_IO_ERROR, "'%s' exists; name a new or an empty folder", folder);
}

/* Beside the output where that can be replaced, so that it is empty until it is whole. Only trying
 * tells a mount point, or a parent that is closed to this user. */
static bool make_scratch(const char *output, bool exists, Path *scratch)
{
    if (!files_make_scratch(exists ? PATH("%s/", output) : path_folder(output).text, scratch))
        return false;

    Path beside = path_format("%s%s", path_folder(output).text, path_name(scratch->text));
    if (exists && rename(scratch->text, beside.text) == 0)
        *scratch = beside;
    return true;
}

/* Each model has its permissions already. The input's own count for all that is in it. */
static bool limit_permissions(const char *draft, const char *input)
{
    Path root = path_format("%s", draft);
    FTS *walk = fts_open((char *[]){root.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);

    if (!walk)
        return false;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        permissions_limit(entry->fts_path, PATH("%s%s", input, entry->fts_path + strlen(draft)));
        permissions_limit(entry->fts_path, input);
    }
    return fts_close(walk) == 0;
}

static bool move_entry(const char *from, const char *to, const struct dirent *entry)
{
    return rename(PATH("%s/%s", from, entry->d_name), PATH("%s/%s", to, entry->d_name)) == 0;
}

/* A model comes after its data files, so that none is ever there without them. */
static bool move_entries(const char *draft, const char *output, Problem *problem)
{
    struct dirent **entries = NULL;
    int count = scandir(draft, &entries, is_entry, models_last), moved = 0;

    while (moved < count && move_entry(draft, output, entries[moved]))
        moved++;
    bool ok = moved == count || FAIL_ERRNO(problem, "cannot write '%s'", output);
    while (!ok && moved--)
        move_entry(output, draft, entries[moved]);
    free_entries(entries, count);
    return ok;
}

/* The working directory is filled and not replaced, since the user's shell is in it. */
static bool take_place(const char *draft, const char *output, Problem *problem)
{
    bool exists = access(output, F_OK) == 0;

    permissions_inherit(draft, output);
    permissions_inherit_owner(draft, output);
    if (!files_are_same(output, ".") && rename(draft, output) == 0)
        return true;
    return exists ? check_empty(output, problem) && move_entries(draft, output, problem)
                  : FAIL_ERRNO(problem, "cannot create '%s'", output);
}

bool output_folder_run(const Pipeline *pipeline, const char *input, const char *output,
                       JobResult *result, Problem *problem)
{
    Path place, scratch;
    bool exists = realpath(output, place.text) != NULL;

    if (!exists)
        place = path_without_final_slash(output);
    if (exists && !check_empty(output, problem))
        return false;
    if (!make_scratch(place.text, exists, &scratch))
        return FAIL_ERRNO(problem, "cannot write '%s'", output);

    Path draft = path_format("%s/result", scratch.text);
    bool ok = pipeline_run(pipeline, input, draft.text, result, problem) &&
              (limit_permissions(draft.text, input) || FAIL_MEMORY(problem)) &&
              take_place(draft.text, place.text, problem);
    files_remove_tree(scratch.text);
    return ok;
}
