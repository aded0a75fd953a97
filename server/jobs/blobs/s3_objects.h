/* Whole objects in S3, each made of as many calls as it takes. `name` is below the prefix. */
#ifndef SERVER_JOBS_BLOBS_S3_OBJECTS_H
#define SERVER_JOBS_BLOBS_S3_OBJECTS_H

#include "server/jobs/blobs/s3.h"

/* Streams a blob up. S3 compares what arrives with the manifest's checksums. */
bool s3_put(S3 *s3, const char *name, Reader *source, const Progress *progress, Problem *problem);

/* Calls nobody until it is read. `progress` may be NULL. */
Reader *s3_read(S3 *s3, const char *name, const char *manifest, const Progress *progress,
                Problem *problem);

/* An object that is not there is no failure. */
bool s3_delete(S3 *s3, const char *name, Problem *problem);

/* Frees the parts of each upload to that name that was never completed. */
bool s3_abort_uploads(S3 *s3, const char *name, Problem *problem);

/* The parts of a call that the probes share with jobs. */
Path s3_checksum_header(uint32_t crc);
Path s3_uploads_query(const char *key);

#endif
