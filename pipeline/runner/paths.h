/* Paths in the child's request. They need not be UTF-8, so each byte is one character there. */
#ifndef PIPELINE_RUNNER_PATHS_H
#define PIPELINE_RUNNER_PATHS_H

#include "support/files.h"

json_t *path_to_json(const char *path);
Path path_from_json(const json_t *string);

#endif
