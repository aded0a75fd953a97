/* The keys with which calls to S3 are signed. Temporary ones are renewed when half of their time
 * is gone, by whichever call comes first; the others go on with the old keys meanwhile. */
#ifndef SERVER_JOBS_BLOBS_CREDENTIALS_H
#define SERVER_JOBS_BLOBS_CREDENTIALS_H

#include "server/jobs/blobs/key_sources.h"

#include <pthread.h>

typedef struct {
    KeySource source;
    pthread_mutex_t lock; /* never held across I/O */
    Keys keys;            /* empty until the first fetch */
    bool renewing, failing;
    double asked_at, renew_at, expires_at; /* on clock_seconds() */
} Credentials;

/* Calls nobody. */
bool credentials_init(Credentials *credentials, Problem *problem);

/* Once this has worked it is safe from any thread, and fails no more: a renewal that fails is
 * logged, and tried again. */
bool credentials_get(Credentials *credentials, Keys *keys, Problem *problem);

/* For keys that the store has refused. False if no others are to be had. */
bool credentials_renew_soon(Credentials *credentials);

#endif
