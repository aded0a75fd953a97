/* What a blob holds. A blob is the files of an upload or a result, laid end to end in the order of
 * their paths. Each file has a checksum, and so has each block, so that any range can be checked.
 */
#ifndef SERVER_JOBS_BLOBS_MANIFEST_H
#define SERVER_JOBS_BLOBS_MANIFEST_H

#include "support/files.h"
#include "support/progress.h"

enum { BLOB_BLOCK = 256 << 10 }; /* part of the stored format */

typedef struct {
    FileList files;
    uint32_t *file_crcs, *block_crcs; /* NULL for a result that was stored without checksums */
} Manifest;

/* Reads all of a folder, and gives its manifest as the text that a record keeps, for the caller to
 * free. `size` is that of its files. */
char *manifest_describe(const char *folder, uint64_t *size, const Progress *progress,
                        Problem *problem);

/* Call manifest_clear whatever it returns. */
bool manifest_parse(const char *text, Manifest *manifest, Problem *problem);
void manifest_clear(Manifest *manifest);

/* The checksum of a range that starts and ends on a block's edge, or ends with the blob. */
uint32_t manifest_range_crc(const Manifest *manifest, uint64_t offset, uint64_t size);

static inline uint64_t at_most(uint64_t value, uint64_t limit)
{
    return value < limit ? value : limit;
}

#endif
