/* A feed in the form of ONNX's own test data: one serialized TensorProto to a file. */
#include <unistd.h>

#include "base/text.h"
#include "io/io.h"
#include "io/payload.h"

typedef struct {
    const char *folder;
    OnnxfuseTryFeed try_feed;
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

/* The input of this name, or else the one at this position among those without a default. */
static const char *input_name(const Graph *graph, const char *name, size_t position)
{
    const char *found = NULL;
    for (size_t i = 0, required = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        job_tick(graph->model->job);
        if (text_equal(input->name, name))
            return input->name;
        if (!input->initializer && required++ == position)
            found = input->name;
    }
    return found;
}

static const OnnxfuseTensor *read_input(Model *model, const Source *file, size_t position)
{
    Job *job = model->job;
    Onnx__Tensor *proto = parse_tensor(job, file);
    OnnxfuseTensor tensor = {.name = input_name(model->graph, proto->name, position),
                             .type = proto->data_type,
                             .rank = proto->n_dims,
                             .dims = proto->dims};
    if (!tensor.name)
        job_fail(job, ONNXFUSE_INVALID_MODEL, "the model has no input for %s", file->label);
    set_data(model, proto, &tensor);
    return CLONE(job, &tensor);
}

static void read_feed(Job *job, void *context)
{
    const Request *request = context;
    Model *model = model_load(job, job->request.input);
    VEC(const OnnxfuseTensor *) inputs = {0};
    model_import(model);
    for (;;) {
        const char *path = job_format(job, "%s/input_%zu.pb", request->folder, inputs.count);
        if (access(path, F_OK) != 0)
            break;
        const OnnxfuseTensor *input =
            read_input(model, source_new(model->file->cache, path, basename(path)), inputs.count);
        PUSH(job, &inputs, input);
    }
    request->try_feed(request->context, &(OnnxfuseFeed){.label = basename(request->folder),
                                                        .inputs = inputs.at,
                                                        .n_inputs = inputs.count,
                                                        .typical = true});
}

OnnxfuseStatus onnxfuse_read_feed(const OnnxfuseJob *job, const char *folder,
                                  OnnxfuseTryFeed try_feed, void *context, OnnxfuseError *error)
{
    return job_run(job, error, read_feed, &(Request){folder, try_feed, context});
}
