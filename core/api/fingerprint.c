/* A model's fingerprint: its graph, and the first bytes of each tensor, wherever those are stored.
 * Users keep plans, so the fingerprint of a model must never change. */
#include <inttypes.h>
#include <stdio.h>

#include "api/plan_file.h"
#include "base/text.h"
#include "io/io.h"

#define SAMPLE_BYTES 64

typedef struct {
    const Model *model;
    uint64_t hash;
} Hasher;

static void add_bytes(Hasher *hasher, const void *bytes, size_t size)
{
    hasher->hash = hash_bytes(hasher->hash, bytes, size);
}

static void add_number(Hasher *hasher, int64_t number)
{
    add_bytes(hasher, &number, sizeof number);
}

static void add_text(Hasher *hasher, const char *text)
{
    add_bytes(hasher, text, strlen(text_or_empty(text)));
}

static void add_texts(Hasher *hasher, char *const *texts, size_t count)
{
    add_number(hasher, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        add_text(hasher, texts[i]);
}

static void add_attribute(Hasher *hasher, const Onnx__Attribute *attribute)
{
    add_text(hasher, attribute->name);
    add_number(hasher, attribute->i);
    add_bytes(hasher, &attribute->f, sizeof attribute->f);
    add_bytes(hasher, attribute->s.data, attribute->s.len);
    add_bytes(hasher, attribute->ints, attribute->n_ints * sizeof *attribute->ints);
    add_bytes(hasher, attribute->floats, attribute->n_floats * sizeof *attribute->floats);
}

static void add_node(void *context, void *message, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    Hasher *hasher = context;
    const Onnx__Node *node = message;
    job_tick(hasher->model->job);
    add_text(hasher, node->domain);
    add_text(hasher, node->op_type);
    add_text(hasher, node->name);
    add_texts(hasher, node->input, node->n_input);
    add_texts(hasher, node->output, node->n_output);
    for (size_t i = 0; i < node->n_attribute; i++)
        add_attribute(hasher, node->attribute[i]);
}

static void add_tensor(void *context, void *message, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    Hasher *hasher = context;
    const Onnx__Tensor *proto = message;
    job_tick(hasher->model->job);
    add_text(hasher, proto->name);
    add_number(hasher, proto->data_type);
    add_bytes(hasher, proto->dims, proto->n_dims * sizeof *proto->dims);
    const Tensor *tensor = proto->has_handle ? hasher->model->tensors.all.at[proto->handle] : NULL;
    if (!tensor || !tensor->bytes)
        return;
    uint64_t sample[SAMPLE_BYTES / sizeof(uint64_t)];
    size_t size = MIN(tensor->bytes, sizeof sample);
    tensor_read(tensor, 0, size, sample);
    add_bytes(hasher, sample, size);
}

static void add_ports(Hasher *hasher, Onnx__ValueInfo *const *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Onnx__TensorType *type = ports[i]->type ? ports[i]->type->tensor_type : NULL;
        add_text(hasher, ports[i]->name);
        add_number(hasher, type ? type->elem_type : 0);
        for (size_t axis = 0; type && type->shape && axis < type->shape->n_dim; axis++) {
            add_number(hasher, type->shape->dim[axis]->dim_value);
            add_text(hasher, type->shape->dim[axis]->dim_param);
        }
    }
}

Fingerprint model_fingerprint(const Model *model)
{
    const Onnx__Graph *graph = model->proto->graph;
    Hasher hasher = {model, 0};
    Fingerprint fingerprint;
    add_number(&hasher, model->opset);
    add_ports(&hasher, graph->input, graph->n_input);
    add_ports(&hasher, graph->output, graph->n_output);
    proto_walk(&model->proto->base, &onnx__node__descriptor, add_node, &hasher);
    proto_walk(&model->proto->base, &onnx__tensor__descriptor, add_tensor, &hasher);
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64, hasher.hash);
    return fingerprint;
}
