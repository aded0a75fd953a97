#include "base/map.h"

typedef struct MapEntry {
    struct MapEntry *next;
    void *value;
    uint64_t hash;
    size_t size;
    char key[];
} MapEntry;

static uint64_t mix(uint64_t state, uint64_t word)
{
    __uint128_t product = (__uint128_t)(state ^ word) * 0x9E3779B97F4A7C15U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size)
{
    const unsigned char *next = bytes;
    uint64_t state = mix(seed, size + 1);
    uint64_t word;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        state = mix(state, word);
    }
    for (word = 0; size; size--)
        word = word << 8 | *next++;
    return mix(state, word);
}

/* Seeded by a randomized address, so that an upload cannot choose names that collide. */
static uint64_t hash_key(const void *key, size_t size)
{
    static const char anchor;
    return hash_bytes((uintptr_t)&anchor, key, size);
}

static MapEntry *find(const Map *map, uint64_t hash, const void *key, size_t size)
{
    MapEntry *entry = map->capacity ? map->buckets[hash & (map->capacity - 1)] : NULL;
    while (entry &&
           (entry->hash != hash || entry->size != size || memcmp(entry->key, key, size) != 0))
        entry = entry->next;
    return entry;
}

static void link_entry(Map *map, MapEntry *entry)
{
    MapEntry **bucket = &map->buckets[entry->hash & (map->capacity - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Job *job, Map *map)
{
    Map old = *map;
    size_t capacity = MAX(4 * old.capacity, 8);
    map->buckets = NEW_ARRAY(job, MapEntry *, capacity);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++) {
        for (MapEntry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(map, entry);
        }
    }
}

void **map_slot(Job *job, Map *map, const void *key, size_t size)
{
    uint64_t hash = hash_key(key, size);
    MapEntry *entry = find(map, hash, key, size);
    if (entry)
        return &entry->value;
    if (map->count >= map->capacity)
        grow(job, map);
    entry = job_alloc(job, 1, sizeof *entry + size);
    entry->hash = hash;
    entry->size = size;
    memcpy(entry->key, key, size);
    link_entry(map, entry);
    map->count++;
    return &entry->value;
}

void *map_get(const Map *map, const void *key, size_t size)
{
    MapEntry *entry = find(map, hash_key(key, size), key, size);
    return entry ? entry->value : NULL;
}
