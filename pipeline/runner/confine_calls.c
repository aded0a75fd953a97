#include "pipeline/runner/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* By name, since each architecture lacks some. */
/* clang-format off */
static const char *const for_any[] = {
    /* Descriptors that it has, and looking at files. */
    "read", "readv", "pread64", "write", "writev", "lseek", "close", "fadvise64", "getdents64",
    "fstat", "stat", "lstat", "newfstatat", "statx", "statfs", "fstatfs", "access", "faccessat",
    "faccessat2", "readlink", "readlinkat", "getcwd",
    /* Memory. */
    "brk", "mmap", "munmap", "mremap", "mprotect", "madvise", "mbind", "get_mempolicy",
    "set_mempolicy", "membarrier",
    /* Threads and time. */
    "futex", "set_robust_list", "rseq", "sched_yield", "sched_getaffinity", "sched_setaffinity",
    "getcpu", "arch_prctl", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack",
    "restart_syscall", "clock_gettime", "clock_getres", "gettimeofday", "time", "nanosleep",
    "clock_nanosleep", "exit", "exit_group",
    /* Itself and the machine. */
    "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getrusage", "getrlimit",
    "getrandom", "uname", "sysinfo", NULL};

/* The CUDA driver writes to its devices, and listens on a local socket of its own. */
static const char *const for_gpu[] = {
    "open", "openat", "ioctl", "fcntl", "poll", "ppoll", "pipe2", "eventfd2", "memfd_create",
    "ftruncate", "mlock", "munlock", "bind", "listen", "getsockname", "setsockopt", "getsockopt",
    "sched_get_priority_max", "sched_get_priority_min", NULL};
/* clang-format on */

#define ALL_BITS UINT64_MAX
#define WRITING (O_ACCMODE | O_CREAT | O_TRUNC)

static int allow_all(scmp_filter_ctx filter, const char *const *names)
{
    int failed = 0;

    for (; *names; names++)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*names), 0);
    return failed;
}

static int allow_if(scmp_filter_ctx filter, int call, unsigned argument, uint64_t mask,
                    uint64_t value)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value));
}

static int answer(scmp_filter_ctx filter, int call, uint32_t error)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(error), call, 0);
}

/* A filter cannot see the flags of clone3, and ENOSYS makes glibc use clone. The wheel's
 * headers are too old to have its number. */
static int allow_threads(scmp_filter_ctx filter)
{
    return answer(filter, seccomp_syscall_resolve_name("clone3"), ENOSYS) |
           allow_if(filter, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD) |
           allow_if(filter, SCMP_SYS(tgkill), 0, ALL_BITS, (uint64_t)getpid()) |
           allow_if(filter, SCMP_SYS(prlimit64), 0, ALL_BITS, 0) |
           allow_if(filter, SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_NAME);
}

/* On ARM, the runtime chooses its kernels by these. */
static int allow_vector_lengths(scmp_filter_ctx filter)
{
    enum { GET_SVE_LENGTH = 51, GET_SME_LENGTH = 64 }; /* which older headers lack */

    return allow_if(filter, SCMP_SYS(prctl), 0, ALL_BITS, GET_SVE_LENGTH) |
           allow_if(filter, SCMP_SYS(prctl), 0, ALL_BITS, GET_SME_LENGTH);
}

static int allow_reading(scmp_filter_ctx filter)
{
    return allow_if(filter, SCMP_SYS(open), 1, WRITING, O_RDONLY) |
           allow_if(filter, SCMP_SYS(openat), 2, WRITING, O_RDONLY) |
           allow_if(filter, SCMP_SYS(fcntl), 1, ALL_BITS, F_GETFL) |
           allow_if(filter, SCMP_SYS(fcntl), 1, ALL_BITS, F_SETFD);
}

/* As fopen does for "w". The call is not made: the signal's handler answers in its place. */
static int trap_creation(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_TRAP, SCMP_SYS(openat), 1,
                            SCMP_A2(SCMP_CMP_MASKED_EQ, WRITING, O_WRONLY | O_CREAT | O_TRUNC)) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(dup), 0);
}

/* The driver looks for daemons of its own, and does without those that are not there. */
static int allow_gpu(scmp_filter_ctx filter)
{
    return allow_all(filter, for_gpu) | allow_if(filter, SCMP_SYS(socket), 0, ALL_BITS, AF_UNIX) |
           answer(filter, SCMP_SYS(connect), ENOENT);
}

bool confine_calls(bool gpu, bool captures)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    bool loaded = filter && !allow_all(filter, for_any) && !allow_threads(filter) &&
                  !allow_vector_lengths(filter) && !(captures && trap_creation(filter)) &&
                  !(gpu ? allow_gpu(filter) : allow_reading(filter)) && seccomp_load(filter) == 0;

    seccomp_release(filter);
    return loaded;
}
