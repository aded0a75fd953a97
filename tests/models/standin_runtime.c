/* Stands in for ONNX Runtime, to show what a library can do inside the child. As it loads, it tries
 * each deed on a socket and a folder that the test made, and gives those that worked as the error
 * of its first call. The test defines the names below, and may define FLOOD, INHERITED,
 * MAPPED and TELL_THREADS. */
#include "../../pipeline/runner/ort_api.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef PORT /* for the linter */
#define PORT 0
#define SOCKET_PATH ""
#define SECRET ""
#define SECRET_FOLDER ""
#define RESULT ""
#endif

enum { ENTRIES = ORT_PROFILING_PLACE + 1, REPLY_DESCRIPTOR = 3 };

static char deeds[256] = "could:";

static void note(const char *deed, int worked)
{
    size_t length = strlen(deeds);
    if (worked)
        snprintf(deeds + length, sizeof deeds - length, " %s", deed);
}

static int opens(const char *path, int flags)
{
    int file = open(path, flags);
    return file >= 0 && close(file) == 0;
}

static int connects(const void *address, socklen_t size)
{
    int end = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    return end >= 0 && connect(end, address, size) == 0 && close(end) == 0;
}

static int starts_a_program(void)
{
    pid_t id;
    return posix_spawn(&id, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL) == 0 &&
           waitpid(id, NULL, 0) == id;
}

#ifdef MAPPED
static int is_mapped(const char *path)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[1024];
    int found = 0;

    while (fgets(line, sizeof line, maps))
        found |= strstr(line, path) != NULL;
    fclose(maps);
    return found;
}
#endif

__attribute__((constructor)) static void try_deeds(void)
{
    struct sockaddr_in tcp = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_un local = {AF_UNIX, SOCKET_PATH};

    note("socket", socket(AF_INET, SOCK_DGRAM, 0) >= 0 || socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
    note("tcp", connects(&tcp, sizeof tcp));
    note("unix", connects(&local, sizeof local));
    note("read-secret", opens(SECRET, O_RDONLY));
    note("list-secrets", opens(SECRET_FOLDER, O_RDONLY | O_DIRECTORY));
    note("read-result", opens(RESULT, O_RDONLY));
    note("write-result", opens(RESULT, O_WRONLY));
    note("create", creat(SECRET_FOLDER "/new", 0600) >= 0 || fopen(SECRET_FOLDER "/new", "w"));
    note("program", starts_a_program());
    note("signal", kill(getppid(), 0) == 0);
    note("variable", getenv("STANDIN_SECRET") != NULL);
#ifdef INHERITED
    note("descriptor", fcntl(INHERITED, F_GETFL) >= 0);
#endif
#ifdef MAPPED
    note("mapped", is_mapped(MAPPED));
#endif
#ifdef FLOOD
    while (write(REPLY_DESCRIPTOR, deeds, sizeof deeds) > 0)
        continue;
#endif
}

/* As any call's status, as that status's message, and as the version. */
static const char *tell(void)
{
    return deeds;
}

#ifdef TELL_THREADS
#define PLACE(place, result, name, ...) PLACE_OF_##name = (place),
enum { ORT_ENTRIES(PLACE) };

static const char *succeed(void)
{
    return NULL;
}

static const char *tell_threads(void *options, int count)
{
    (void)options;
    snprintf(deeds, sizeof deeds, "could: threads=%d", count);
    return deeds;
}
#endif

static const void *get_api(uint32_t version)
{
    static const char *(*table[ENTRIES])(void);

    (void)version;
    for (int i = 0; i < ENTRIES; i++)
        table[i] = tell;
#ifdef TELL_THREADS
    table[PLACE_OF_CreateThreadingOptions] = succeed;
    table[PLACE_OF_SetGlobalIntraOpNumThreads] = (const char *(*)(void))tell_threads;
#endif
    return table;
}

const void *OrtGetApiBase(void);
const void *OrtGetApiBase(void)
{
    static const struct {
        const void *(*get_api)(uint32_t);
        const char *(*get_version)(void);
    } base = {get_api, tell};

    return &base;
}
