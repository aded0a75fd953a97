/* What this process's cgroup and those above it allow, as a container's limits or a systemd unit's.
 * Both versions of cgroups are read, anew at each call. */
#ifndef SUPPORT_LIMITS_H
#define SUPPORT_LIMITS_H

#include <stdint.h>

/* In bytes; UINT64_MAX, or another number beyond any machine, where there is no limit. */
uint64_t limits_memory(void);

/* The cores that it may run on, or the fewer whose whole time its quota comes to, rounded up. */
int limits_cores(void);

#endif
