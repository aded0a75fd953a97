/* The file that Windows or macOS would have found under a name that Linux does not know. */
#ifndef IO_LOOKALIKE_H
#define IO_LOOKALIKE_H

#include "base/job.h"

/* A path below `folder` that differs from `location` only in letter case, in the kind of its
 * slashes or in its letters beyond ASCII; else NULL. It is a guess, fit only for a message. */
const char *lookalike_path(Job *job, const char *folder, const char *location);

#endif
