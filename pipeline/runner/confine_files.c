#include "pipeline/runner/confine.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/rpath.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EVERY_RIGHT ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1) /* of Landlock's first version */
#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define READ_WRITE (READ | LANDLOCK_ACCESS_FS_WRITE_FILE)

static const char *const system_paths[] = {
    "/lib",       "/lib64",        "/usr/lib",     "/usr/lib64",          "/etc/ld.so.cache",
    "/proc/self", "/proc/cpuinfo", "/dev/urandom", "/sys/devices/system", NULL};
static const char *const gpu_paths[] = {"/sys",
                                        "/proc/driver",
                                        "/proc/devices",
                                        "/proc/modules",
                                        "/proc/filesystems",
                                        "/proc/meminfo",
                                        "/proc/sys/vm",
                                        NULL};

/* For a folder, all that is below it. A path that is not there needs no rule. */
static void allow(int rules, const char *path, uint64_t rights)
{
    int place = open(path, O_PATH | O_CLOEXEC);
    struct stat status;

    if (place < 0)
        return;
    if (fstat(place, &status) == 0 && S_ISDIR(status.st_mode))
        rights |= LANDLOCK_ACCESS_FS_READ_DIR;
    syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH,
            &(struct landlock_path_beneath_attr){rights, place}, 0);
    close(place);
}

static void allow_each(int rules, const char *const *paths)
{
    for (; *paths; paths++)
        allow(rules, *paths, READ);
}

static void allow_matches(int rules, const char *pattern, uint64_t rights)
{
    glob_t found = {0};

    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        allow(rules, found.gl_pathv[i], rights);
    globfree(&found);
}

/* Not the folders themselves, which may hold anything else. Those of the system are allowed. */
static void allow_shared_objects(int rules, const char *folders, const char *separators)
{
    while (folders && *(folders += strspn(folders, separators))) {
        int length = (int)strcspn(folders, separators);
        if (*folders != '#' && !text_starts_with(folders, "/lib/") &&
            !text_starts_with(folders, "/usr/lib/"))
            allow_matches(rules, PATH("%.*s/*.so*", length, folders), READ);
        folders += length;
    }
}

/* Wherever the loader may look for the library, its providers and what they link to. */
static void allow_runtime(int rules, const char *library)
{
    char *real = realpath(library, NULL);
    glob_t lists = {0};

    allow(rules, library, READ);
    allow_shared_objects(rules, path_folder(library).text, "");
    allow_shared_objects(rules, real ? path_folder(real).text : NULL, "");
    allow_shared_objects(rules, rpath_of(library).text, ":");
    allow_shared_objects(rules, getenv("LD_LIBRARY_PATH"), ":;");
    glob("/etc/ld.so.conf{,.d/*.conf}", GLOB_BRACE, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        char *folders = files_read_text(lists.gl_pathv[i]);
        allow_shared_objects(rules, folders, "\n");
        free(folders);
    }
    globfree(&lists);
    free(real);
}

/* NVIDIA's Python packages lie beside the runtime's, which finds them by a relative path. */
static void allow_gpu(int rules, const char *library)
{
    allow_each(rules, gpu_paths);
    allow(rules, PATH("%s../../nvidia", path_folder(library).text), READ);
    allow(rules, "/proc/self/task", READ_WRITE);
    allow(rules, "/dev/dxg", READ_WRITE);
    allow_matches(rules, "/dev/nvidia*", READ_WRITE);
}

static void allow_listed(int rules, const char *paths)
{
    Path copy = path_format("%s", paths ? paths : "");

    for (char *rest = copy.text, *path; (path = strsep(&rest, ":"));)
        allow(rules, path, READ);
}

static void allow_webgpu(int rules, const char *plugin, bool gpu)
{
    allow(rules, plugin, READ);
    allow_listed(rules, "/etc/vulkan:/usr/share/vulkan:/usr/local/share/vulkan:/usr/share/drirc.d");
    allow_listed(rules, getenv("VK_DRIVER_FILES"));
    if (gpu) {
        allow(rules, "/dev/dri", LANDLOCK_ACCESS_FS_READ_DIR);
        allow_matches(rules, "/dev/dri/renderD*", READ_WRITE);
    }
}

bool confine_files(const json_t *readable, const char *library, const char *plugin, bool gpu)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = EVERY_RIGHT};
    int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);

    if (rules < 0)
        return false;
    for (size_t i = 0; i < json_array_size(readable); i++)
        allow(rules, path_from_json(json_array_get(readable, i)).text, READ);
    allow_each(rules, system_paths);
    allow_runtime(rules, library);
    if (gpu)
        allow_gpu(rules, library);
    if (*plugin)
        allow_webgpu(rules, plugin, gpu);

    bool confined = syscall(SYS_landlock_restrict_self, rules, 0) == 0;
    close(rules);
    return confined;
}
