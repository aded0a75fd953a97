/* Streams a proto to disk without ever holding a large payload.
 *
 * protobuf-c sizes a bytes field by its length alone, and hands its pointer untouched to the
 * buffer's callback. So each raw_data gets its true length and, as its pointer, the address of its
 * tensor's entry in the pool. The callback knows those addresses and streams the recipe. */
#include "io/io.h"

#include <stdlib.h>

#include "io/sharing.h"
#include "io/sink.h"
#include "request/options.h"

typedef struct {
    Onnx__Tensor *proto;
    const Tensor *tensor;
    size_t file;
    uint64_t offset;
} Movable;

typedef struct {
    const char *path;
    uint64_t size;
} DataFile;

typedef struct {
    ProtobufCBuffer buffer;
    Model *model;
    Sink *sink;
    VEC(Movable) movable; /* the initializers that may go to external data */
    VEC(DataFile) files;
} Writer;

static void attach_payload(void *context, void *message, const ProtobufCFieldDescriptor *field)
{
    Writer *writer = context;
    Onnx__Tensor *proto = message;
    if (!proto->has_handle)
        return;
    const Tensor **entry = &writer->model->tensors.all.at[proto->handle];
    proto->has_handle = false;
    proto->has_raw_data = true;
    proto->raw_data = (ProtobufCBinaryData){(*entry)->bytes, (uint8_t *)entry};
    if ((*entry)->bytes > SMALL_TENSOR_BYTES && strcmp(field->name, "initializer") == 0)
        PUSH(writer->model->job, &writer->movable, (Movable){proto, *entry, 0, 0});
}

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    Writer *writer = (Writer *)buffer;
    const TensorPool *pool = &writer->model->tensors;
    size_t handle = ((uintptr_t)bytes - (uintptr_t)pool->all.at) / sizeof *pool->all.at;
    if (size && handle < pool->all.count)
        sink_write_tensor(writer->sink, pool->all.at[handle]);
    else
        sink_write(writer->sink, bytes, size);
}

static Onnx__Entry *new_entry(Job *job, const char *key, const char *value)
{
    Onnx__Entry *entry = NEW(job, Onnx__Entry);
    onnx__entry__init(entry);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

static void name_data_files(Writer *writer, const char *path)
{
    Job *job = writer->model->job;
    int folder_length = (int)(basename(path) - path);
    const char *const *names = job->request.data_files;
    for (size_t i = 0; i < MIN(job->request.n_data_files, writer->movable.count); i++)
        PUSH(job, &writer->files,
             (DataFile){job_format(job, "%.*s%s", folder_length, path, names[i]), 0});
    if (!writer->files.count && writer->movable.count)
        PUSH(job, &writer->files, (DataFile){job_format(job, "%s.data", path), 0});
}

static int larger_first(const void *a, const void *b)
{
    const Movable *x = *(Movable *const *)a, *y = *(Movable *const *)b;
    if (x->tensor->bytes != y->tensor->bytes)
        return x->tensor->bytes > y->tensor->bytes ? -1 : 1;
    return x < y ? -1 : x > y;
}

/* Weights come in several files where a loader limits their size, so keep the largest one small. */
static void share_among_files(Writer *writer)
{
    Job *job = writer->model->job;
    Movable **order = NEW_ARRAY(job, Movable *, writer->movable.count);
    uint64_t *filled = NEW_ARRAY(job, uint64_t, writer->files.count);
    for (size_t i = 0; i < writer->movable.count; i++)
        order[i] = &writer->movable.at[i];
    qsort(order, writer->movable.count, sizeof *order, larger_first);
    for (size_t i = 0; i < writer->movable.count; i++) {
        job_tick(job);
        for (size_t file = 1; file < writer->files.count; file++)
            order[i]->file = filled[file] < filled[order[i]->file] ? file : order[i]->file;
        filled[order[i]->file] += order[i]->tensor->bytes;
    }
}

static void move_out(Job *job, Movable *moved, const char *location)
{
    uint64_t bytes = moved->tensor->bytes;
    Onnx__Entry *entries[] = {
        new_entry(job, "location", location),
        new_entry(job, "offset", job_format(job, "%llu", (unsigned long long)moved->offset)),
        new_entry(job, "length", job_format(job, "%llu", (unsigned long long)bytes))};
    moved->proto->n_external_data = COUNT_OF(entries);
    moved->proto->external_data = job_copy(job, entries, COUNT_OF(entries), sizeof *entries);
    moved->proto->has_raw_data = false;
    moved->proto->has_data_location = true;
    moved->proto->data_location = 1;
}

/* Returns the size of the data files. */
static uint64_t move_to_external_data(Writer *writer, const char *path)
{
    uint64_t total = 0;
    name_data_files(writer, path);
    if (writer->files.count > 1)
        share_among_files(writer);
    for (size_t i = 0; i < writer->movable.count; i++) {
        Movable *moved = &writer->movable.at[i];
        DataFile *file = &writer->files.at[moved->file];
        moved->offset = data_offset_for(moved->tensor, file->size);
        file->size = moved->offset + moved->tensor->bytes;
        move_out(writer->model->job, moved, basename(file->path));
    }
    for (size_t i = 0; i < writer->files.count; i++)
        total += writer->files.at[i].size;
    return total;
}

/* Tensors may overlap in the input, which would let a small upload fill the disk. */
static void refuse_swelling(const Model *model, uint64_t bytes)
{
    const uint64_t slack = ((uint64_t)256 << 20) + model->growth, factor = 4;
    if (bytes > slack && (bytes - slack) / factor > model_input_bytes(model))
        job_fail(model->job, ONNXFUSE_MODEL_LIMIT,
                 "the result would be %llu bytes, over the limit of %llu times the input: its "
                 "tensors overlap, or its functions expand that much",
                 (unsigned long long)bytes, (unsigned long long)factor);
}

/* Returns the size of the model's tensors in them. */
static uint64_t move_to_shared_data(Writer *writer, SharedData *shared)
{
    Job *job = writer->model->job;
    uint64_t total = 0;
    refuse_swelling(writer->model, onnx__model__get_packed_size(writer->model->proto));
    Sharing *sharing = sharing_begin(job, shared);
    for (size_t i = 0; i < writer->movable.count; i++) {
        Movable *moved = &writer->movable.at[i];
        StoredTensor stored = sharing_store(sharing, moved->tensor);
        moved->offset = stored.offset;
        move_out(job, moved, job->request.data_files[stored.file]);
        total += stored.bytes;
    }
    sharing_finish(sharing);
    return total;
}

static Sink *write_data_file(const Writer *writer, size_t file)
{
    Sink *sink =
        sink_open(writer->model->job, writer->files.at[file].path, writer->files.at[file].size);
    for (size_t i = 0; i < writer->movable.count; i++) {
        if (writer->movable.at[i].file != file)
            continue;
        sink_pad_to(sink, writer->movable.at[i].offset);
        sink_write_tensor(sink, writer->movable.at[i].tensor);
    }
    sink_finish(sink);
    return sink;
}

Written model_write(Model *model, const char *path)
{
    return model_write_sharing(model, path, NULL);
}

Written model_write_sharing(Model *model, const char *path, SharedData *shared)
{
    Job *job = model->job;
    Writer writer = {.buffer.append = append, .model = model};
    proto_walk(&model->proto->base, &onnx__tensor__descriptor, attach_payload, &writer);

    uint64_t size = onnx__model__get_packed_size(model->proto), data_size = 0;
    const OnnxfuseOptions *options = job->request.options;
    bool asked = options && option_is_set(options, OPTION_STORAGE);
    if (shared || asked || model->data_files.count || size > MAX_MODEL_FILE_BYTES) {
        data_size =
            shared ? move_to_shared_data(&writer, shared) : move_to_external_data(&writer, path);
        size = onnx__model__get_packed_size(model->proto);
    }
    if (size > MAX_MODEL_FILE_BYTES)
        job_fail(job, ONNXFUSE_MODEL_LIMIT,
                 "the result's graph alone is over ONNX's limit of 2 GiB");
    Written written = {.bytes = size + data_size, .external_data = data_size > 0};
    refuse_swelling(model, written.bytes);

    for (size_t i = 0; i < writer.files.count; i++)
        PUSH(job, &written.sinks, write_data_file(&writer, i));
    writer.sink = sink_open(job, path, size);
    onnx__model__pack_to_buffer(model->proto, &writer.buffer);
    sink_finish(writer.sink);
    PUSH(job, &written.sinks, writer.sink);
    return written;
}

void model_publish(const Written *written)
{
    for (size_t i = 0; i < written->sinks.count; i++)
        sink_publish(written->sinks.at[i]);
    for (size_t i = 0; i < written->sinks.count; i++)
        sink_keep(written->sinks.at[i]);
}
