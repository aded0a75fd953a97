/* A result seen as a tar that is never stored. Its size and checksum are known at once, and any
 * range of it reads the same each time, so downloads can be resumed. */
#ifndef SERVER_JOBS_BLOBS_TAR_H
#define SERVER_JOBS_BLOBS_TAR_H

#include "server/jobs/blobs/reader.h"

typedef struct Tar Tar;

/* The files of `content`, which must outlast the tar, then `report` as report.json, all dated
 * `unix_seconds`. */
Tar *tar_open(Reader *content, const char *report, int64_t unix_seconds, Problem *problem);

/* NULL is allowed. */
void tar_close(Tar *tar);

uint64_t tar_size(const Tar *tar);

/* The name under which the content's own report.json appears, or "" if it has none. */
const char *tar_renamed_report(const Tar *tar);

/* Only where the content has checksums. */
uint32_t tar_crc(const Tar *tar);

/* As reader_read. */
size_t tar_read(Tar *tar, uint64_t offset, char *buffer, size_t size, Problem *problem);

#endif
