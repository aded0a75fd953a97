/* No tensor is hashed whole. A sample leads to the one stored tensor that may equal it, and the two
 * are compared. If they differ, the first byte in which they do leads to the next. */
#include "io/sharing.h"

#include <stdlib.h>

#include "io/sink.h"

#define COMPARED_BYTES ((size_t)128 << 10) /* at a time */
#define MAX_COMPARISONS 32 /* for one tensor, so that an upload cannot make the work quadratic */

typedef struct {
    Sink *sink; /* NULL until this model needs the file */
    const Source *source;
} SharedFile;

struct Sharing {
    Job *job;
    SharedData *shared;
    SharedFile *files;
    uint64_t *sizes; /* of the files */
    SourceCache *cache;
    Map stored; /* a key to its StoredTensor */
    uint8_t *buffer;
};

static void index_tensor(Sharing *sharing, const StoredTensor *stored)
{
    job_tick(sharing->job);
    *map_slot(sharing->job, &sharing->stored, &stored->key, sizeof stored->key) =
        CLONE(sharing->job, stored);
}

Sharing *sharing_begin(Job *job, SharedData *shared)
{
    size_t n_files = job->request.n_data_files;
    Sharing *sharing = NEW(job, Sharing);
    *sharing = (Sharing){job,
                         shared,
                         NEW_ARRAY(job, SharedFile, n_files),
                         NEW_ARRAY(job, uint64_t, n_files),
                         source_cache_new(job),
                         .buffer = job_alloc(job, COMPARED_BYTES, 1)};
    for (const StoredTensor *stored = shared->at; stored && stored < shared->at + shared->count;
         stored++) {
        index_tensor(sharing, stored);
        sharing->sizes[stored->file] = stored->offset + stored->bytes;
    }
    return sharing;
}

static const SharedFile *open_file(Sharing *sharing, size_t index)
{
    SharedFile *file = &sharing->files[index];
    const char *path = sharing->shared->paths[index];
    if (!file->sink) {
        file->sink = sink_append(sharing->job, path);
        file->source = source_new(sharing->cache, path, sharing->job->request.data_files[index]);
    }
    return file;
}

static bool has_same_origin(const StoredTensor *stored, const Tensor *tensor)
{
    const Recipe *recipe = &tensor->recipe;
    return recipe->kind == RECIPE_FILE && stored->origin &&
           stored->origin_offset == recipe->offset &&
           strcmp(stored->origin, recipe->source->path) == 0;
}

/* The index of the first byte that is not as in the file; `size` if all are. */
static size_t count_equal(Sharing *sharing, const Source *file, uint64_t offset,
                          const uint8_t *bytes, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, COMPARED_BYTES);
        source_read(file, offset + done, piece, sharing->buffer);
        if (memcmp(bytes + done, sharing->buffer, piece) == 0)
            continue;
        for (const uint8_t *read = sharing->buffer; bytes[done] == *read; read++)
            done++;
        return done;
    }
    return size;
}

/* If the two differ, `key` becomes the next one to look under. */
static bool is_stored_as(Sharing *sharing, const Tensor *tensor, const StoredTensor *stored,
                         uint64_t *key)
{
    Job *job = sharing->job;
    if (stored->bytes != tensor->bytes) {
        ++*key;
        return false;
    }
    if (has_same_origin(stored, tensor))
        return true;
    const SharedFile *file = open_file(sharing, stored->file);
    sink_flush(file->sink);
    for (uint64_t done = 0, piece; done < tensor->bytes; done += piece) {
        piece = MIN(tensor->bytes - done, tensor_tile_bytes(tensor));
        const uint8_t *bytes = tensor_peek(tensor, done, piece);
        size_t equal = count_equal(sharing, file->source, stored->offset + done, bytes, piece);
        if (equal < piece) {
            *key = hash_bytes(*key, (uint64_t[]){done + equal, bytes[equal]}, 2 * sizeof(uint64_t));
            return false;
        }
        job_progress(job, job->stage, job->progress);
    }
    return true;
}

static void remember(Sharing *sharing, StoredTensor stored, const Tensor *tensor)
{
    SharedData *shared = sharing->shared;
    if (shared->count == shared->capacity) {
        size_t capacity = 2 * shared->capacity + 64;
        StoredTensor *grown = reallocarray(shared->at, capacity, sizeof *grown);
        if (!grown)
            job_fail(sharing->job, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
        shared->at = grown;
        shared->capacity = capacity;
    }
    if (tensor->recipe.kind == RECIPE_FILE) { /* without it, the bytes are compared */
        stored.origin = strdup(tensor->recipe.source->path);
        stored.origin_offset = tensor->recipe.offset;
    }
    shared->at[shared->count++] = stored;
    index_tensor(sharing, &shared->at[shared->count - 1]);
}

/* Weights come in several files where a loader limits their size, so it goes to the smallest. */
static StoredTensor append(Sharing *sharing, const Tensor *tensor, uint64_t key)
{
    StoredTensor stored = {key, tensor->bytes, .file = 0};
    for (size_t i = 1; i < sharing->job->request.n_data_files; i++)
        stored.file = sharing->sizes[i] < sharing->sizes[stored.file] ? i : stored.file;
    Sink *sink = open_file(sharing, stored.file)->sink;
    stored.offset = data_offset_for(tensor, sink_size(sink));
    sharing->sizes[stored.file] = stored.offset + stored.bytes;
    sink_pad_to(sink, stored.offset);
    sink_write_tensor(sink, tensor);
    remember(sharing, stored, tensor);
    return stored;
}

StoredTensor sharing_store(Sharing *sharing, const Tensor *tensor)
{
    uint64_t key = tensor_sample(tensor);
    for (int i = 0; i < MAX_COMPARISONS; i++) {
        const StoredTensor *stored = map_get(&sharing->stored, &key, sizeof key);
        if (!stored)
            break;
        if (is_stored_as(sharing, tensor, stored, &key))
            return *stored;
    }
    return append(sharing, tensor, key);
}

void sharing_finish(Sharing *sharing)
{
    for (size_t i = 0; i < sharing->job->request.n_data_files; i++) {
        if (sharing->files[i].sink)
            sink_finish(sharing->files[i].sink);
    }
}
