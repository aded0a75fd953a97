/* A sample in the form of ONNX's own test data: one serialized TensorProto to a file. */
#include <unistd.h>

#include "api/sample.h"
#include "base/text.h"
#include "io/io.h"
#include "io/payload.h"

typedef struct {
    OnnxfuseVisitSample visit;
    void *context;
} Request;

static void *take_memory(void *job, size_t size)
{
    return job_alloc(job, size, 1);
}

static void keep_memory(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

/* A tensor holds no tensor, so protobuf-c can do without the pre-scan. */
static Onnx__Tensor *parse_tensor(Job *job, const Source *file)
{
    uint8_t *bytes = job_alloc(job, file->size, 1);
    source_read(file, 0, file->size, bytes);
    Onnx__Tensor *proto = onnx__tensor__unpack(&(ProtobufCAllocator){take_memory, keep_memory, job},
                                               file->size, bytes);
    if (!proto || !(proto->data_type == DT_STRING || dtype_bits(proto->data_type)) ||
        tensor_is_external(proto) || proto->has_lifted_field || proto->has_handle ||
        proto->n_dims > MAX_RANK)
        job_fail(job, ONNXFUSE_INVALID_MODEL,
                 "%s is not a TensorProto with its data inside; write it with "
                 "onnx.numpy_helper.from_array(...).SerializeToString()",
                 file->label);
    return proto;
}

static void set_data(Model *model, Onnx__Tensor *proto, OnnxfuseTensor *tensor)
{
    Job *job = model->job;
    payload_adopt(&(ExternalFiles){.model = model}, proto);
    if (proto->has_handle) {
        const Tensor *adopted = model->tensors.all.at[proto->handle];
        tensor->data = tensor_bytes(adopted);
        tensor->bytes = adopted->bytes;
        return;
    }
    char **strings = NEW_ARRAY(job, char *, proto->n_string_data);
    for (size_t i = 0; i < proto->n_string_data; i++) {
        ProtobufCBinaryData string = proto->string_data[i];
        strings[i] = job_alloc(job, string.len + 1, 1);
        if (string.len)
            memcpy(strings[i], string.data, string.len);
    }
    tensor->data = strings;
    tensor->bytes = proto->n_string_data * sizeof *strings;
}

static OnnxfuseArray read_array(Model *holder, const Source *file, size_t position)
{
    Onnx__Tensor *proto = parse_tensor(holder->job, file);
    OnnxfuseArray array = {
        {text_or_empty(proto->name), proto->data_type, proto->n_dims, .dims = proto->dims},
        .file = file->label,
        .has_position = true,
        .position = position};
    set_data(holder, proto, &array.tensor);
    return array;
}

static void read_test_data(Job *job, void *context)
{
    const Request *request = context;
    SourceCache *cache = source_cache_new(job);
    Model *holder = NEW(job, Model); /* of the tensors */
    VEC(OnnxfuseArray) arrays = {0};
    holder->job = holder->tensors.job = job;
    for (;;) {
        const char *path = job_format(job, "%s/input_%zu.pb", job->request.input, arrays.count);
        if (access(path, F_OK) != 0)
            break;
        OnnxfuseArray array =
            read_array(holder, source_new(cache, path, basename(path)), arrays.count);
        PUSH(job, &arrays, array);
    }
    request->visit(request->context, &(OnnxfuseSample){.arrays = arrays.at, .count = arrays.count});
}

OnnxfuseStatus onnxfuse_read_test_data(const OnnxfuseJob *job, OnnxfuseVisitSample visit,
                                       void *context, OnnxfuseError *error)
{
    return job_run(job, error, read_test_data, &(Request){visit, context});
}
