/* A hash map from bytes to a pointer, in a job's arena. A zeroed one is empty. It cannot be
 * iterated, so no result depends on a hash or an address. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include <string.h>

#include "base/job.h"

typedef struct {
    struct MapEntry **buckets;
    size_t count, capacity;
} Map;

/* The key's slot, which holds NULL at first and never moves. The key is copied. */
void **map_slot(Job *job, Map *map, const void *key, size_t size);
void *map_get(const Map *map, const void *key, size_t size);

static inline void **map_text_slot(Job *job, Map *map, const char *key)
{
    return map_slot(job, map, key, strlen(key));
}

static inline void *map_text_get(const Map *map, const char *key)
{
    return map_get(map, key, strlen(key));
}

static inline void **map_pointer_slot(Job *job, Map *map, const void *key)
{
    return map_slot(job, map, &key, sizeof key);
}

static inline void *map_pointer_get(const Map *map, const void *key)
{
    return map_get(map, &key, sizeof key);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);

#endif
