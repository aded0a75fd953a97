/* Signed calls to S3, with bounded retries. Safe from any thread, once one call has worked. */
#ifndef SERVER_JOBS_BLOBS_S3_H
#define SERVER_JOBS_BLOBS_S3_H

#include "server/jobs/blobs/reader.h"
#include "server/jobs/patience.h"
#include "server/settings.h"

typedef struct S3 S3;

/* Calls nobody. */
S3 *s3_open(const Settings *settings, Patience *patience, Problem *problem);
void s3_close(S3 *s3);

/* See S3Address. Only before the bucket is used. */
bool s3_may_be_path_style(const S3 *s3);
void s3_use_path_style(S3 *s3);

/* Whether the store has said that our keys have expired, and no others are to be had. */
bool s3_is_locked_out(const S3 *s3);

/* The name with the prefix of object_store before it. */
Path s3_key(const S3 *s3, const char *name);

typedef struct {
    const char *method;
    const char *key;   /* "" for the bucket itself */
    const char *query; /* or NULL. libcurl signs it as it is: encoded, sorted, each name with '=' */
    const char *header; /* one more, or NULL */

    /* The body, if any: `text`, or the range of `source`. With `sink`, the range to download. */
    const char *text;
    Reader *source;
    char *sink;
    uint64_t offset, size;

    const Progress *progress; /* asked whether to go on; or NULL */
    long seconds; /* for a probe: the most for a try, and none begins later than this; else 0 */
} S3Call;

typedef struct {
    char etag[128];
    ShortText root;       /* the name of the body's outermost element; or empty */
    ShortText error_code; /* S3's, such as "NoSuchKey"; or empty */
    char upload_id[1024]; /* the first that the body names; or empty */
} S3Answer;

/* Fails with PROBLEM_UNAVAILABLE where the same call may work later, refused credentials included.
 */
bool s3_call(S3 *s3, const S3Call *call, S3Answer *answer, Problem *problem);

bool s3_answered(const S3Answer *answer, const char *error_code);

#endif
