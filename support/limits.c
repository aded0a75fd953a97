#include "support/limits.h"

#include "support/files.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOUNTS "/sys/fs/cgroup"
#define NO_LIMIT UINT64_MAX

typedef uint64_t (*ReadLimit)(const char *folder);

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* "max", "-1" and a missing file all mean that there is none. */
static uint64_t read_number(const char *folder, const char *name, bool second)
{
    char *text = files_read_text(PATH("%s/%s", folder, name));
    const char *at = text && second ? strchr(text, ' ') : text;
    uint64_t number;
    bool found = at && text_read_number(at + second, &number);

    free(text);
    return found ? number : NO_LIMIT;
}

static uint64_t read_memory(const char *folder)
{
    return least(read_number(folder, "memory.max", false),
                 read_number(folder, "memory.limit_in_bytes", false));
}

static uint64_t to_cores(uint64_t quota, uint64_t period)
{
    return quota == NO_LIMIT || !quota || !period ? NO_LIMIT : (quota - 1) / period + 1;
}

static uint64_t read_cores(const char *folder)
{
    return least(
        to_cores(read_number(folder, "cpu.max", false), read_number(folder, "cpu.max", true)),
        to_cores(read_number(folder, "cpu.cfs_quota_us", false),
                 read_number(folder, "cpu.cfs_period_us", false)));
}

/* Up to the mount itself, which in a container is its own cgroup, whatever `group` says. */
static uint64_t least_upwards(const char *mount, char *group, ReadLimit read_limit)
{
    uint64_t limit = read_limit(PATH("%s%s", mount, group));

    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        limit = least(limit, read_limit(PATH("%s%s", mount, group)));
    }
    return limit;
}

/* A line is "ID:CONTROLLER,...:GROUP". That of version 2 names no controller. */
static uint64_t limit_of_line(char *line, const char *controller, ReadLimit read_limit)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");

    if (!line)
        return NO_LIMIT;
    if (!*controllers)
        return least_upwards(MOUNTS, line, read_limit);
    return strstr(PATH(",%s,", controllers), PATH(",%s,", controller))
               ? least_upwards(PATH(MOUNTS "/%s", controller), line, read_limit)
               : NO_LIMIT;
}

static uint64_t find_limit(const char *controller, ReadLimit read_limit)
{
    char *text = files_read_text("/proc/self/cgroup"), *rest = text;
    uint64_t limit = NO_LIMIT;

    for (char *line; (line = strsep(&rest, "\n"));)
        limit = least(limit, limit_of_line(line, controller, read_limit));
    free(text);
    return limit;
}

uint64_t limits_memory(void)
{
    return find_limit("memory", read_memory);
}

int limits_cores(void)
{
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                             : sysconf(_SC_NPROCESSORS_ONLN);

    return (int)least((uint64_t)cores, find_limit("cpu", read_cores));
}
