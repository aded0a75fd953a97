/* Job options as the server keeps them: a JSON array of "name=value" strings, in the order given.
 * Only the core knows which names exist. */
#ifndef SERVER_MODEL_OPTIONS_H
#define SERVER_MODEL_OPTIONS_H

#include "server/base/problem.h"

bool options_add(json_t *list, const char *name, const char *value, Problem *problem);

/* NULL where the core refuses one of them, or their combination. */
OnnxfuseOptions *options_parse(const json_t *list, Problem *problem);

bool options_check(const json_t *list, Problem *problem);

#endif
