/* Finding the rule or option behind a failed verification, by optimizing again without it. */
#ifndef SERVER_VERIFY_BLAME_H
#define SERVER_VERIFY_BLAME_H

#include "server/verify/supervise.h"

/* The options that `report` was made with, as in model/options.h, but with the option `name` set
 * to `value` where those are given. */
json_t *options_of_report(const json_t *report, const char *name, const char *value);

/* Adds "culprit" and a clause to `verification`, where it finds one before the check's deadline.
 * Overwrites the check's result. */
void blame(const Check *failed, const json_t *report, json_t *verification);

#endif
