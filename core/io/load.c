/* From a file to a checked proto whose tensors are handles. */
#include "io/io.h"

#include "io/payload.h"
#include "io/prescan.h"

static void *arena_alloc(void *job, size_t size)
{
    job_tick(job);
    return job_alloc(job, size, 1);
}

static void arena_free(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

static Model *parse(Job *job, const char *path)
{
    Model *model = NEW(job, Model);
    model->job = model->tensors.job = job;
    const Source *file = model->file = source_new(source_cache_new(job), path, path);
    if (!file->size)
        job_fail(job, ONNXFUSE_NOT_ONNX, "the file is empty; send the .onnx file's bytes");
    if (file->size > MAX_MODEL_FILE_BYTES)
        fail_unreadable(job, file, ONNXFUSE_INVALID_MODEL,
                        "the file is over 2 GiB, which no ONNX file can be; save the model with "
                        "external data");
    const Skeleton *skeleton = prescan(job, file);
    ProtobufCAllocator allocator = {arena_alloc, arena_free, job};
    model->proto = onnx__model__unpack(&allocator, skeleton->size, skeleton->bytes);
    if (!model->proto)
        fail_unreadable(job, file, ONNXFUSE_INVALID_MODEL,
                        "the file is damaged: a packed list of numbers is malformed");
    if (model->proto->ir_version <= 0)
        fail_unreadable(job, file, ONNXFUSE_NOT_ONNX,
                        "this is not an ONNX model: it has no IR version");
    if (!model->proto->graph)
        fail_unreadable(job, file, ONNXFUSE_INVALID_MODEL,
                        "the file has no graph: it is cut short, or is not an ONNX model");
    if (skeleton->has_lifted_lists)
        prescan_restore_lists(file, model->proto);
    return model;
}

static void adopt_tensor(void *files, void *tensor, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    payload_adopt(files, tensor);
}

Model *model_load(Job *job, const char *path)
{
    Model *model = parse(job, path);
    const Onnx__Model *proto = model->proto;
    /* The imports come after the graph, so a file that is cut between the two still parses. */
    if (proto->ir_version >= 3 && !proto->n_opset_import)
        job_fail(job, ONNXFUSE_INVALID_MODEL,
                 "the model imports no opset; the file may be cut short");
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        if (domain_is_standard(proto->opset_import[i]->domain))
            model->opset = proto->opset_import[i]->version;
    }
    ExternalFiles files = {.model = model};
    proto_walk(&model->proto->base, &onnx__tensor__descriptor, adopt_tensor, &files);
    return model;
}

uint64_t model_input_bytes(const Model *model)
{
    uint64_t bytes = model->file->size;
    for (size_t i = 0; i < model->data_files.count; i++)
        bytes += model->data_files.at[i]->size;
    return bytes;
}

static void note_annotation(void *found, void *graph, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    *(bool *)found |= ((Onnx__Graph *)graph)->n_quantization_annotation > 0;
}

const char *model_obstacle(const Model *model)
{
    const Onnx__Model *proto = model->proto;
    if (proto->ir_version < 3 || (model->opset && model->opset < OLDEST_OPSET))
        return job_format(model->job,
                          "its opset %lld is older than %d; upgrade it with "
                          "onnx.version_converter",
                          (long long)MAX(model->opset, 1), OLDEST_OPSET);
    bool annotated = false;
    proto_walk(&model->proto->base, &onnx__graph__descriptor, note_annotation, &annotated);
    if (annotated || proto->n_training_info || proto->n_configuration)
        return "its training, sharding or quantization annotations refer to values that fusion "
               "would remove";
    return NULL;
}

typedef struct {
    Job *job;
    void (*visit)(void *context, const char *location);
    void *context;
    Map seen;
} Listing;

static void list_tensor(void *context, void *tensor, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    Listing *listing = context;
    if (!tensor_is_external(tensor))
        return;
    const char *location = external_location(listing->job, tensor);
    void **seen = map_text_slot(listing->job, &listing->seen, location);
    if (!*seen)
        listing->visit(listing->context, location);
    *seen = tensor;
}

static void list_data_files(Job *job, void *context)
{
    Listing *listing = context;
    listing->job = job;
    proto_walk(&parse(job, job->request.input)->proto->base, &onnx__tensor__descriptor, list_tensor,
               listing);
}

OnnxfuseStatus onnxfuse_job_data_files(const OnnxfuseJob *job,
                                       void (*visit)(void *context, const char *location),
                                       void *context, OnnxfuseError *error)
{
    return job_run(job, error, list_data_files, &(Listing){.visit = visit, .context = context});
}
