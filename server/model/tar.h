/* A result folder seen as a tar that is never written to disk. Its size is known at once, and any
 * range of it reads the same each time, so downloads can be resumed. */
#ifndef SERVER_MODEL_TAR_H
#define SERVER_MODEL_TAR_H

#include "server/base/problem.h"

#include <sys/types.h>

typedef struct Tar Tar;

/* The files of `folder`, then `report` as report.json, all dated `unix_seconds`. */
Tar *tar_open(const char *folder, const char *report, int64_t unix_seconds, Problem *problem);
void tar_close(Tar *tar);

uint64_t tar_size(const Tar *tar);

/* Reads at least one byte from an offset below the size; -1 on failure. */
ssize_t tar_read(Tar *tar, uint64_t offset, char *buffer, size_t size);

#endif
