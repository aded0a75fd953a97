/* CRC-32C, the checksum of all that is stored. It keeps up with a file copy, as SHA-256 does not;
 * the sums of parts give the sum of the whole; and both S3 and HTTP's Repr-Digest know it. */
#ifndef SERVER_JOBS_BLOBS_CRC32C_H
#define SERVER_JOBS_BLOBS_CRC32C_H

#include "support/text.h"

/* Of under 2 GiB. */
uint32_t crc32c(const void *data, size_t size);

/* The checksum of two pieces laid end to end. That of nothing is 0. */
uint32_t crc32c_join(uint32_t first, uint32_t second, uint64_t second_size);

ShortText crc32c_base64(uint32_t crc);

#endif
