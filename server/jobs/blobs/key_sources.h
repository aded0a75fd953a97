/* Where the keys for S3 come from. The first of these that the environment names is taken, as in
 * AWS's own libraries: fixed keys, a web identity token that STS exchanges for keys, and a
 * container's credential endpoint. No address is tried that the environment does not ask for. */
#ifndef SERVER_JOBS_BLOBS_KEY_SOURCES_H
#define SERVER_JOBS_BLOBS_KEY_SOURCES_H

#include "support/files.h"

typedef struct {
    char id[256], secret[256];
    char token[16384]; /* or empty */
} Keys;

typedef struct {
    enum { KEYS_FIXED, KEYS_WEB_IDENTITY, KEYS_CONTAINER } kind;
    Path url;
} KeySource;

/* Calls nobody. */
bool key_source_choose(KeySource *source, Problem *problem);

/* One try, of a few seconds at most. `lifetime` is the seconds for which the keys will last. */
bool key_source_fetch(const KeySource *source, Keys *keys, double *lifetime, Problem *problem);

#endif
