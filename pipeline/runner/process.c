#include "pipeline/runner/process.h"

#include "pipeline/runner/child.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/rpath.h"
#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WATCH_MILLISECONDS = 10 };

/* Any other may hold a secret. */
static const char *const inherited[] = {"LANG=",
                                        "LC_ALL=",
                                        "LD_LIBRARY_PATH=",
                                        "OMP_NUM_THREADS=",
                                        "CUDA_VISIBLE_DEVICES=",
                                        "CUDA_DEVICE_ORDER=",
                                        "CUDA_MODULE_LOADING=",
                                        "VK_DRIVER_FILES=",
                                        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="};

static void choose_environment(char *variables[COUNT(inherited) + 2], Path *preload)
{
    size_t count = 0;

    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT(inherited) && count < COUNT(inherited); i++)
            if (text_starts_with(*variable, inherited[i]))
                variables[count++] = *variable;
    if (*preload->text)
        variables[count++] = preload->text;
    variables[count] = NULL;
}

static Path preload_variable(const json_t *request)
{
    Path first = rpath_newer_cpp_library(path_from_json(json_object_get(request, "library")).text);

    return *first.text ? path_format("LD_PRELOAD=%s", first.text) : first;
}

/* The child gets these two descriptors, and closes any other. In a process group of its own, it is
 * not hit by the Ctrl-C that asks the daemon to drain. Returns 0 or an errno. */
static int spawn(int request, int replies, Path *preload, pid_t *id)
{
    char *command[] = {"onnxfuse", CHILD_COMMAND, NULL}, *environment[COUNT(inherited) + 2];
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none;

    choose_environment(environment, preload);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&files);
    int error = posix_spawn_file_actions_adddup2(&files, request, STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&files, replies, REPLY_DESCRIPTOR);
    for (int stream = STDOUT_FILENO; !error && stream <= STDERR_FILENO; stream++)
        error = posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_WRONLY, 0);
    if (!error)
        error = posix_spawn(id, "/proc/self/exe", &files, &attributes, command, environment);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static int spawn_with_pipe(int request, Path *preload, Process *process)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;

    int error = spawn(request, ends[1], preload, &process->id);
    close(ends[1]);
    if (error)
        close(ends[0]);
    process->replies = ends[0];
    return error;
}

/* The request is in a file in memory, which is sealed: the child could fill it otherwise. */
int process_start(Process *process, const json_t *request)
{
    Path preload = preload_variable(request);
    char *text = text_from_json(request, JSON_COMPACT);
    int file = memfd_create("request", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    *process = (Process){.text = malloc(MAX_REPLY_BYTES)};
    int error = text && process->text && file >= 0 && files_write_all(file, text, strlen(text)) &&
                        fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW) == 0 &&
                        lseek(file, 0, SEEK_SET) == 0
                    ? spawn_with_pipe(file, &preload, process)
                    : errno;
    if (file >= 0)
        close(file);
    if (error)
        free(process->text);
    free(text);
    return error;
}

Hearing process_listen(Process *process)
{
    if (process->size == MAX_REPLY_BYTES)
        return CHILD_FLOODS;
    if (poll(&(struct pollfd){.fd = process->replies, .events = POLLIN}, 1, WATCH_MILLISECONDS) <=
        0)
        return CHILD_ALIVE;

    ssize_t count =
        read(process->replies, process->text + process->size, MAX_REPLY_BYTES - process->size);
    if (count <= 0)
        return CHILD_GONE;
    process->size += (size_t)count;
    return CHILD_ALIVE;
}

json_t *process_take_line(Process *process)
{
    const char *start = process->text + process->taken;
    const char *end = memchr(start, '\n', process->size - process->taken);
    if (!end)
        return NULL;

    json_auto_t *line = json_loadb(start, (size_t)(end - start), 0, NULL);
    process->taken += (size_t)(end - start) + 1;
    return json_is_object(line) ? json_incref(line) : json_object();
}

/* Resident memory less mapped files. An address-space limit would not do: CUDA reserves terabytes,
 * and a refused allocation would look like a fault of the model. */
uint64_t process_memory(const Process *process)
{
    char line[128] = "";
    uint64_t pages[3] = {0}; /* total, resident, and resident in files */
    FILE *file = fopen(PATH("/proc/%ld/statm", (long)process->id), "re");
    const char *at = file ? fgets(line, sizeof line, file) : NULL;

    for (size_t i = 0; at && i < COUNT(pages); i++)
        at = text_read_number(at + (*at == ' '), &pages[i]);
    if (file)
        fclose(file);
    return pages[1] > pages[2] ? (pages[1] - pages[2]) * (uint64_t)getpagesize() : 0;
}

void process_reap(Process *process)
{
    kill(process->id, SIGKILL);
    while (waitpid(process->id, &process->status, 0) < 0 && errno == EINTR)
        continue;
    close(process->replies);
    free(process->text);
}
