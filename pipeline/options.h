/* Job options as the server keeps them: a JSON array of "name=value" strings, in the order given.
 * Only the core knows which names exist. */
#ifndef PIPELINE_OPTIONS_H
#define PIPELINE_OPTIONS_H

#include "support/problem.h"

bool options_add(json_t *list, const char *name, const char *value, Problem *problem);

/* NULL where the core refuses one of them, or their combination. */
OnnxfuseOptions *options_parse(const json_t *list, Problem *problem);

bool options_check(const json_t *list, Problem *problem);

/* What a valid list comes to for one option, as a string; NULL for nothing. */
json_t *options_value(const json_t *list, const char *name);

void options_remove(json_t *list, const char *name);

/* Whether a valid list comes to this value for a single-valued option. */
bool options_have(const json_t *list, const char *name, const char *value);

/* A new list without the options that search: it makes the same bytes on any machine. */
json_t *options_plain(const json_t *list);

/* A new list at precision=keep, without the options that only a lower precision takes. */
json_t *options_exact(const json_t *list);

/* Adds `rule` to "disable" or "force", and takes it out of the other. */
void options_switch_rule(json_t *list, const char *name, const char *rule);

#endif
