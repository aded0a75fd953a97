/* The parent's side of a verification: starts the child, and keeps it within its limits. */
#ifndef SERVER_VERIFY_SUPERVISE_H
#define SERVER_VERIFY_SUPERVISE_H

#include "server/model/progress.h"
#include "server/settings.h"
#include "server/verify/status.h"

typedef struct {
    const Settings *settings;
    const char *original, *result;
    const char *scratch;   /* a folder for the child's files */
    const json_t *options; /* as in model/options.h */
    bool timed;
    double deadline; /* on clock_seconds() */
    Progress progress;
} Check;

/* The report's "verification" object. Whatever becomes of the child, that is the answer: NULL
 * means that the job itself was cancelled, or ran out of time or memory. */
json_t *supervise(const Check *check, Problem *problem);

#endif
