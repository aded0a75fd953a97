/* Calls that find out whether the store works. All use one object, named "probe". */
#ifndef SERVER_JOBS_BLOBS_S3_PROBES_H
#define SERVER_JOBS_BLOBS_S3_PROBES_H

#include "server/jobs/blobs/s3.h"

/* Tries each permission and feature that jobs need. It comes before any other call, since it also
 * settles which of its two URLs the bucket has. */
bool s3_probe_at_start(S3 *s3, Problem *problem);

/* Whether the bucket is there, and takes our credentials. */
bool s3_probe(S3 *s3, Problem *problem);

/* Stores a small object, and removes it. */
bool s3_probe_writing(S3 *s3, Problem *problem);

#endif
