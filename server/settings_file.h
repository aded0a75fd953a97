/* The INI file. A line that could be read in two ways is refused, by its number alone. */
#ifndef SERVER_SETTINGS_FILE_H
#define SERVER_SETTINGS_FILE_H

#include "support/problem.h"

typedef bool (*TakePair)(void *context, const char *name, const char *value, Problem *problem);

bool settings_file_read(const char *path, TakePair take, void *context, Problem *problem);

#endif
