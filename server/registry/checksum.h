#ifndef SERVER_REGISTRY_CHECKSUM_H
#define SERVER_REGISTRY_CHECKSUM_H

#include "server/base/crypto.h"
#include "support/progress.h"

typedef enum { CHECKSUM_SHA256, CHECKSUM_GIT_BLOB } ChecksumKind;

typedef struct {
    ChecksumKind kind;
    Digest hex;
} Checksum;

/* Fills in checksum->hex for the file at `path`, which has `size` bytes. */
bool checksum_file(const char *path, uint64_t size, Checksum *checksum, const Progress *progress,
                   Problem *problem);

#endif
