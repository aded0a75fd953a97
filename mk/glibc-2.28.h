/* What the program uses of the kernel, and the wheel's glibc has no name for yet. */
#include <sys/syscall.h>

#define gettid() ((pid_t)syscall(SYS_gettid))

#define SYS_landlock_create_ruleset 444
#define SYS_landlock_add_rule 445
#define SYS_landlock_restrict_self 446
