#include "pipeline/samples/find.h"

#include "pipeline/samples/read.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

bool samples_is_npz(const char *path)
{
    return text_ends_with_any_case(path, ".npz") && !path_is_clutter(path);
}

static bool is_test_data(const char *folder)
{
    const char *number = text_after(path_name(folder), "test_data_set_");

    return number && text_to_number(number, &(uint64_t){0});
}

static Path parent_of(const char *path)
{
    return path_without_final_slash(path_folder(path).text);
}

bool samples_is_declared(const char *path)
{
    return samples_is_npz(path) &&
           (strstr(PATH("/%s", path), "/feeds/") || is_test_data(parent_of(path).text));
}

/* `folder` is as path_folder gives it. */
static json_t *list_folder(const char *folder, bool with_npz)
{
    json_auto_t *sets = json_array();
    struct dirent **entries = NULL;
    int count = scandir(PATH("%s.", folder), &entries, NULL, versionsort);
    bool ok = true;

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        Path path = path_format("%s%s", folder, name);
        if (is_test_data(name) || (with_npz && samples_is_npz(name) && files_is_regular(path.text)))
            ok &= json_array_append_new(sets, sample_set_new(path.text, name)) == 0;
        free(entries[i]);
    }
    free((void *)entries);
    return ok ? json_incref(sets) : NULL;
}

json_t *samples_named_by(const char *feeds)
{
    return files_is_regular(feeds) ? json_pack("[o]", sample_set_new(feeds, path_name(feeds)))
                                   : list_folder(PATH("%s/", feeds), true);
}

json_t *samples_of_model(const char *original, const char *feeds)
{
    json_auto_t *sets =
        feeds ? samples_named_by(feeds) : list_folder(path_folder(original).text, false);
    json_auto_t *samples = json_object();
    bool ok = sets != NULL;

    for (size_t i = 0; ok && i < json_array_size(sets); i++)
        ok = samples_add(samples, original, json_array_get(sets, i));
    return ok ? json_incref(samples) : NULL;
}

static int compare_numbered(const void *a, const void *b)
{
    return strverscmp(((const FileEntry *)a)->path, ((const FileEntry *)b)->path);
}

bool samples_among(const FileList *files, FileList *sets)
{
    Path last = {""};

    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->entries[i].path;
        Path parent = parent_of(path);

        if (samples_is_npz(path) && !file_list_add(sets, path, 0))
            return false;
        if (!text_ends_with_any_case(path, ".pb") || !is_test_data(parent.text) ||
            strcmp(parent.text, last.text) == 0)
            continue;
        last = parent;
        if (!file_list_add(sets, parent.text, 0))
            return false;
    }
    if (sets->count)
        qsort(sets->entries, sets->count, sizeof *sets->entries, compare_numbered);
    return true;
}

/* A path need not be UTF-8. */
static json_t *entry_of(json_t *samples, const char *original)
{
    if (!json_object_get(samples, original))
        json_object_set_new_nocheck(samples, original, json_pack("{s[]}", "sets"));
    return json_object_get(samples, original);
}

/* One more than are read is kept, to be told of. */
bool samples_add(json_t *samples, const char *original, json_t *set)
{
    json_t *sets = json_object_get(entry_of(samples, original), "sets");

    return json_array_size(sets) > MAX_SAMPLE_SETS || json_array_append(sets, set) == 0;
}

bool samples_note_stray(json_t *samples, const char *original, const char *label)
{
    return *samples_stray(samples, original) ||
           json_object_set_new(entry_of(samples, original), "stray", text_to_json(label)) == 0;
}

json_t *samples_sets(const json_t *samples, const char *original)
{
    return json_object_get(json_object_get(samples, original), "sets");
}

const char *samples_stray(const json_t *samples, const char *original)
{
    return text_member(json_object_get(samples, original), "stray");
}
