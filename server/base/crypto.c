#include "server/base/crypto.h"

#include "support/text.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

/* Comparing digests hides the secret's length too. */
bool crypto_secret_equals(const char *given, const char *secret)
{
    if (!given)
        return false;

    Digest a = crypto_sha256_hex(given);
    Digest b = crypto_sha256_hex(secret);
    return *a.text && CRYPTO_memcmp(a.text, b.text, sizeof a.text) == 0;
}

Digest crypto_sha256_hex(const char *text)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    Digest digest = {0};

    if (SHA256((const unsigned char *)text, strlen(text), bytes))
        text_hex(digest.text, bytes, sizeof bytes);
    return digest;
}

Digest crypto_hmac_sha256_base64(const char *key, const void *message, size_t size)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    Digest digest = {0};

    if (HMAC(EVP_sha256(), key, (int)strlen(key), message, size, bytes, NULL))
        EVP_EncodeBlock((unsigned char *)digest.text, bytes, sizeof bytes);
    return digest;
}

char *crypto_base64(const void *data, size_t size)
{
    char *text = size <= INT_MAX / 2 ? malloc((size + 2) / 3 * 4 + 1) : NULL;

    if (text)
        EVP_EncodeBlock((unsigned char *)text, data, (int)size);
    return text;
}
