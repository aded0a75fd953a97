#include "pipeline/runner/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { CAPACITY = 32 << 20 }; /* it takes memory only as it is written */

static int file = -1;
static const char *contents;
static atomic_bool is_expected;

/* False on a processor whose registers are not known here. */
static bool set_call_result(ucontext_t *context, long result)
{
#if defined(__x86_64__)
    context->uc_mcontext.gregs[REG_RAX] = result;
    return true;
#elif defined(__aarch64__)
    context->uc_mcontext.regs[0] = (unsigned long long)result;
    return true;
#else
    (void)context;
    (void)result;
    return false;
#endif
}

static void answer_creation(int number, siginfo_t *info, void *context)
{
    int saved = errno, copy = atomic_exchange(&is_expected, false) ? dup(file) : -1;

    (void)number;
    (void)info;
    set_call_result(context, copy < 0 ? -EPERM : copy);
    errno = saved;
}

bool capture_prepare(void)
{
    struct sigaction answer = {.sa_sigaction = answer_creation, .sa_flags = SA_SIGINFO};

    file = memfd_create("capture", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (!set_call_result(&(ucontext_t){0}, 0) || file < 0 || ftruncate(file, CAPACITY) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) != 0)
        return false;
    contents = mmap(NULL, CAPACITY, PROT_READ, MAP_SHARED, file, 0);
    return contents != MAP_FAILED && sigaction(SIGSYS, &answer, NULL) == 0;
}

void capture_begin(void)
{
    is_expected = lseek(file, 0, SEEK_SET) == 0;
}

/* The writer's descriptor shares its position with this one. */
const char *capture_end(size_t *size)
{
    off_t end = lseek(file, 0, SEEK_CUR);

    is_expected = false;
    *size = (size_t)end;
    return end > 0 && end < CAPACITY ? contents : NULL;
}
