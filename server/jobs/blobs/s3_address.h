/* Where the bucket is, by the settings and the AWS_* variables. */
#ifndef SERVER_JOBS_BLOBS_S3_ADDRESS_H
#define SERVER_JOBS_BLOBS_S3_ADDRESS_H

#include "server/settings.h"
#include "support/files.h"

typedef struct {
    Path bucket;
    Path prefix; /* empty, or with a final slash */
    Path url;    /* the bucket's */

    /* An endpoint whose host begins with the bucket's name may be that bucket's own, or be a
     * server that only happens to be named so. `url` is then the first, and this is the bucket's
     * URL on the second. Else it is empty. */
    Path path_style_url;
} S3Address;

/* Calls nobody. */
bool s3_locate(const Settings *settings, S3Address *address, Problem *problem);

#endif
