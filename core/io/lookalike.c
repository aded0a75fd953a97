#include "io/lookalike.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

/* In UTF-8, U+0300 to U+033F, which has the accents of the Latin script. */
static bool is_combining_accent(const char *text)
{
    return (unsigned char)*text == 0xCC;
}

/* The name in lower case, with one '/' for each run of letters that have an accent or are not
 * ASCII. So an accent looks the same whether it is part of its letter or follows it. */
static void outline(const char *name, char out[NAME_MAX + 1])
{
    size_t length = 0;
    for (; *name && length < NAME_MAX; name++) {
        if ((unsigned char)*name < 0x80 && !is_combining_accent(name + 1))
            out[length++] = (char)(*name >= 'A' && *name <= 'Z' ? *name - 'A' + 'a' : *name);
        else if (!length || out[length - 1] != '/')
            out[length++] = '/';
    }
    out[length] = '\0';
}

/* The name itself if the folder has it, so that a folder's twin is not searched in its place. */
static bool find_entry(const char *folder, const char *name, char found[NAME_MAX + 1])
{
    char wanted[NAME_MAX + 1], seen[NAME_MAX + 1];
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    outline(name, wanted);
    *found = '\0';
    for (const struct dirent *entry; !text_equal(found, name) && (entry = readdir(listing));) {
        outline(entry->d_name, seen);
        if (text_equal(seen, wanted))
            memcpy(found, entry->d_name, strlen(entry->d_name) + 1);
    }
    closedir(listing);
    return *found;
}

const char *lookalike_path(Job *job, const char *folder, const char *location)
{
    const char *path = "";
    char *rest = job_format(job, "%s", location);
    for (const char *step; (step = strsep(&rest, "/\\"));) {
        char found[NAME_MAX + 1];
        if (!*step || text_equal(step, "."))
            continue;
        if (!find_entry(job_format(job, "%s/%s", folder, path), step, found))
            return NULL;
        path = job_format(job, "%s%s%s", path, *path ? "/" : "", found);
    }
    return *path && !text_equal(path, location) ? path : NULL;
}
