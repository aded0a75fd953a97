#ifndef SERVER_BASE_CRYPTO_H
#define SERVER_BASE_CRYPTO_H

#include <stdbool.h>
#include <stddef.h>

/* In hexadecimal or base64; empty on failure. */
typedef struct {
    char text[65];
} Digest;

/* Takes the same time wherever the two differ. NULL equals nothing. */
bool crypto_secret_equals(const char *given, const char *secret);

Digest crypto_sha256_hex(const char *text);
Digest crypto_hmac_sha256_base64(const char *key, const void *message, size_t size);

/* For the caller to free; NULL on failure. */
char *crypto_base64(const void *data, size_t size);

#endif
