#include "io/payload.h"

#include "base/text.h"

enum { FLOAT_DATA = 4, RAW_DATA = 9, DOUBLE_DATA = 10 };

typedef struct {
    const void *memory;
    FileRange range; /* its length counts for memory too */
} Payload;

static _Noreturn void fail_tensor(Job *job, const Onnx__Tensor *proto, const char *fault)
{
    job_fail(job, ONNXFUSE_INVALID_MODEL, "the tensor '%.200s' %s; export the model again",
             text_or_empty(proto->name), fault);
}

static Payload in_memory(const void *memory, size_t count, size_t size)
{
    return (Payload){.memory = memory, .range.length = count * size};
}

/* Types narrower than their field sit in the low bytes of each entry. */
static Payload narrowed(Job *job, const void *entries, size_t count, size_t entry_size, DType type)
{
    size_t size = MAX(dtype_size(type), 1);
    if (size >= entry_size)
        return in_memory(entries, count, entry_size);
    char *memory = job_alloc(job, count, size);
    for (size_t i = 0; i < count; i++)
        memcpy(memory + i * size, (const char *)entries + i * entry_size, size);
    return in_memory(memory, count, size);
}

static Payload typed_payload(Job *job, const Onnx__Tensor *proto)
{
    DType type = proto->data_type;
    switch (type) {
    case DT_FLOAT:
    case DT_COMPLEX64: return in_memory(proto->float_data, proto->n_float_data, sizeof(float));
    case DT_DOUBLE:
    case DT_COMPLEX128: return in_memory(proto->double_data, proto->n_double_data, sizeof(double));
    case DT_INT64: return in_memory(proto->int64_data, proto->n_int64_data, sizeof(int64_t));
    case DT_UINT32:
    case DT_UINT64:
        return narrowed(job, proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t), type);
    default: return narrowed(job, proto->int32_data, proto->n_int32_data, sizeof(int32_t), type);
    }
}

static Payload lifted_payload(const Model *model, const Onnx__Tensor *proto)
{
    DType type = proto->data_type;
    uint64_t typed_field = type == DT_FLOAT || type == DT_COMPLEX64     ? FLOAT_DATA
                           : type == DT_DOUBLE || type == DT_COMPLEX128 ? DOUBLE_DATA
                                                                        : RAW_DATA;
    if (proto->lifted_field != RAW_DATA && proto->lifted_field != typed_field)
        fail_tensor(model->job, proto, "holds data of another type than it declares");
    if (proto->raw_data.len)
        fail_tensor(model->job, proto, "has two payloads");
    return (Payload){.range = {model->file, proto->lifted_offset, proto->lifted_length, true}};
}

static Payload find_payload(ExternalFiles *files, const Onnx__Tensor *proto)
{
    if (tensor_is_external(proto))
        return (Payload){.range = external_range(files, proto)};
    if (proto->has_lifted_field)
        return lifted_payload(files->model, proto);
    if (proto->raw_data.len)
        return in_memory(proto->raw_data.data, proto->raw_data.len, 1);
    return typed_payload(files->model->job, proto);
}

static void check_size(Job *job, const Onnx__Tensor *proto, uint64_t count, FileRange *range)
{
    uint64_t expected = (count * (uint64_t)dtype_bits(proto->data_type) + 7) / 8;
    /* Without a length, ONNX Runtime reads as much as the shape needs. */
    if (range->source && !range->has_length)
        range->length = MIN(range->length, expected);
    if (range->length != expected)
        fail_tensor(
            job, proto,
            job_format(job,
                       "has %llu bytes of data, but its shape needs %llu (%llu elements of %s)",
                       (unsigned long long)range->length, (unsigned long long)expected,
                       (unsigned long long)count, dtype_name(proto->data_type)));
}

static void set_handle(Onnx__Tensor *proto, const Tensor *tensor)
{
    Onnx__Tensor bare = ONNX__TENSOR__INIT;
    bare.base = proto->base;
    bare.name = proto->name;
    bare.n_dims = proto->n_dims;
    bare.dims = proto->dims;
    bare.has_data_type = bare.has_handle = true;
    bare.data_type = proto->data_type;
    bare.handle = tensor->handle;
    *proto = bare;
}

void payload_adopt(ExternalFiles *files, Onnx__Tensor *proto)
{
    Model *model = files->model;
    Job *job = model->job;
    TensorType type = {proto->data_type, (int)proto->n_dims, proto->dims};
    bool raw = tensor_is_external(proto) || proto->has_lifted_field || proto->raw_data.len;
    uint64_t count;
    if (!tensor_count_elements(type, &count))
        fail_tensor(job, proto, "has a negative or impossibly large shape");
    if (type.type <= DT_UNKNOWN)
        fail_tensor(job, proto, "has no element type");
    if (proto->has_segment)
        fail_tensor(job, proto, "is split into segments, which no runtime reads");
    if (type.type == DT_STRING && (raw || proto->n_string_data != count))
        fail_tensor(job, proto, "does not have as many strings as its shape needs");
    if (!dtype_bits(type.type) && !raw)
        return;

    Payload payload = find_payload(files, proto);
    FileRange *range = &payload.range;
    if (dtype_bits(type.type))
        check_size(job, proto, count, range);
    set_handle(proto, range->source ? tensor_from_file(&model->tensors, type, range->source,
                                                       range->offset, range->length)
                                    : tensor_from_memory(&model->tensors, type, payload.memory,
                                                         range->length));
}
