#include "server/verify/probe.h"

#include "server/base/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void load_and_tell(const char *library, int out)
{
    void *handle = dlopen(library, RTLD_NOW);
    const char *error = handle && dlsym(handle, "OrtGetApiBase") ? NULL : dlerror();

    _exit(error ? 1 + !files_write_all(out, error, strlen(error)) : 0);
}

bool probe_runtime(const char *library, Problem *problem)
{
    char error[512] = "";
    int ends[2];
    int status = -1;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_ERRNO(problem, "cannot try ort_library");
    pid_t child = fork();
    if (child == 0)
        load_and_tell(library, ends[1]);
    close(ends[1]);
    bool explained = read(ends[0], error, sizeof error - 1) > 0;
    close(ends[0]);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return FAIL_ERRNO(problem, "cannot try ort_library");
    return status == 0 || FAIL(problem, PROBLEM_INVALID_OPTION,
                               "ort_library cannot be loaded (%s); name libonnxruntime.so or, to "
                               "verify nothing, give it an empty value",
                               explained ? error : "it crashed");
}
