/* The Hugging Face Hub. hub.c reads its events and files; the others publish. */
#ifndef SERVER_REGISTRY_HUB_H
#define SERVER_REGISTRY_HUB_H

#include "server/registry/registry.h"

/* The files at a revision, as an object from path to the Hub's entry; NULL on failure. */
json_t *hub_list(Transfer *transfer, const char *revision);

/* Downloads one file of the job's commit, given its entry, and checks its size and checksum. */
bool hub_download(Transfer *transfer, const char *path, const json_t *entry);

/* The SHA-256 of a file that is stored in LFS, else "". */
const char *hub_lfs_id(const json_t *entry);

uint64_t hub_size(const json_t *entry);

/* Stores a large file through Git LFS, unless the Hub has it already, and gives its SHA-256. */
bool hub_upload_large(Transfer *transfer, const char *path, uint64_t size, Digest *id);

json_t *hub_publish(Transfer *transfer);

#endif
