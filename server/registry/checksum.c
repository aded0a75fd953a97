#include "server/registry/checksum.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

static bool add_content(EVP_MD_CTX *hash, int file, const Progress *progress, Problem *problem)
{
    char block[128 << 10];

    for (ssize_t size; (size = read(file, block, sizeof block)) != 0;) {
        if (size < 0 || !EVP_DigestUpdate(hash, block, (size_t)size))
            return FAIL_ERRNO(problem, "cannot compute a checksum");
        if (!progress_report(progress, "checksum", 0, problem))
            return false;
    }
    return true;
}

static bool begin_hash(EVP_MD_CTX *hash, ChecksumKind kind, uint64_t size)
{
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, size);

    if (kind == CHECKSUM_SHA256)
        return EVP_DigestInit(hash, EVP_sha256());
    return EVP_DigestInit(hash, EVP_sha1()) && EVP_DigestUpdate(hash, header, (size_t)length + 1);
}

bool checksum_file(const char *path, uint64_t size, Checksum *checksum, const Progress *progress,
                   Problem *problem)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return FAIL_ERRNO(problem, "cannot compute a checksum");

    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    bool ok = ((hash && begin_hash(hash, checksum->kind, size)) || FAIL_MEMORY(problem)) &&
              add_content(hash, file, progress, problem) &&
              (EVP_DigestFinal(hash, bytes, &length) || FAIL_MEMORY(problem));
    text_hex(checksum->hex.text, bytes, length);
    EVP_MD_CTX_free(hash);
    close(file);
    return ok;
}
