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

/* These two ask parsed options. */
bool option_is(const OnnxfuseOptions *options, const char *name, const char *value);
bool options_are_exact(const OnnxfuseOptions *options);

#endif
