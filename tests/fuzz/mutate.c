/* Mutations that keep a model loadable, so that they reach the facts and the rules. Most leave it
 * invalid in a way that only a runtime would notice. */
#include "io/io.h"
#include "ir/attribute.h"
#include "tests/fuzz/harness.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct {
    Job *job;
    uint64_t state;
    uint8_t *data;
    size_t size, max_size;
    Onnx__Model *model;
} Mutator;

static size_t below(Mutator *m, size_t limit)
{
    m->state = m->state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(m->state >> 33) % limit;
}

#define ANY_OF(m, array) ((array)[below(m, COUNT_OF(array))])

static int64_t any_integer(Mutator *m)
{
    static const int64_t extremes[] = {INT64_MIN, INT64_MIN + 1,
                                       INT64_MAX, INT64_MAX / 2,
                                       INT32_MIN, INT32_MAX,
                                       1L << 32,  1L << 20,
                                       65,        16};
    return below(m, 4) ? (int64_t)below(m, 9) - 3 : ANY_OF(m, extremes);
}

static float any_float(Mutator *m)
{
    static const float floats[] = {0,      1,     -1,       0.5F,      2,        3,
                                   1e-40F, -1e9F, -FLT_MAX, -INFINITY, INFINITY, NAN};
    return ANY_OF(m, floats);
}

typedef struct {
    Mutator *m;
    size_t seen;
    void *chosen;
} Reservoir;

static void offer(void *context, void *message, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    Reservoir *reservoir = context;
    if (!below(reservoir->m, ++reservoir->seen))
        reservoir->chosen = message;
}

/* Any message of this type in the model, or NULL. */
static void *any(Mutator *m, const ProtobufCMessageDescriptor *type)
{
    Reservoir reservoir = {m, 0, NULL};
    proto_walk(&m->model->base, type, offer, &reservoir);
    return reservoir.chosen;
}

/* Resizes a repeated field by one either way; a new last item repeats the first, or is zero. */
static void *resized(Mutator *m, const void *items, size_t *count, size_t size)
{
    char *copy = job_alloc(m->job, *count + 1, size);
    if (*count) {
        memcpy(copy, items, *count * size);
        memcpy(copy + *count * size, items, size);
    }
    *count = *count && below(m, 2) ? *count - 1 : *count + 1;
    return copy;
}

/* A name that the node at this index can read without a cycle; mostly a recent one. */
static char *earlier_name(Mutator *m, const Onnx__Graph *graph, size_t index)
{
    if (graph->n_initializer && !below(m, 4))
        return graph->initializer[below(m, graph->n_initializer)]->name;
    if (graph->n_input && (!index || !below(m, 6)))
        return graph->input[below(m, graph->n_input)]->name;
    const Onnx__Node *node =
        index ? graph->node[index - 1 - below(m, below(m, 2) ? index : MIN(index, 6))] : NULL;
    return node && node->n_output ? node->output[below(m, node->n_output)] : "";
}

static void add_attribute(Mutator *m, Onnx__Node *node)
{
    static const char *const names[] = {
        "axis",  "axes",    "perm",      "keepdims",   "allowzero", "to",
        "group", "strides", "pads",      "starts",     "ends",      "split",
        "start", "end",     "num_heads", "num_groups", "transA",    "transB",
        "upper", "k",       "blocksize", "batch_dims", "dilations", "kernel_shape"};
    Onnx__Attribute *added = NEW(m->job, Onnx__Attribute);
    onnx__attribute__init(added);
    added->name = (char *)ANY_OF(m, names);
    added->has_i = true;
    added->i = any_integer(m);
    added->n_ints = below(m, 5);
    added->ints = NEW_ARRAY(m->job, int64_t, added->n_ints);
    for (size_t i = 0; i < added->n_ints; i++)
        added->ints[i] = any_integer(m);
    node->attribute = resized(m, node->attribute, &node->n_attribute, sizeof *node->attribute);
    if (node->n_attribute)
        node->attribute[0] = added;
}

static void mutate_node(Mutator *m)
{
    Onnx__Graph *graph = any(m, &onnx__graph__descriptor);
    if (!graph || !graph->n_node)
        return;
    size_t index = below(m, graph->n_node);
    Onnx__Node *node = graph->node[index];
    const OpInfo *op = &op_table[OP_Return + 1 + below(m, OP_COUNT - OP_Return - 1)];
    switch (below(m, 7)) {
    case 0:
    case 1:
        node->op_type = (char *)op->type;
        node->domain = op->contrib ? CONTRIB_DOMAIN : NULL;
        return;
    case 2: add_attribute(m, node); return;
    case 3:
        node->output = resized(m, node->output, &node->n_output, sizeof *node->output);
        if (node->n_output)
            node->output[node->n_output - 1] = job_format(m->job, "extra%zu", below(m, 1000));
        return;
    case 4:
        node->input = resized(m, node->input, &node->n_input, sizeof *node->input);
        if (node->n_input)
            node->input[node->n_input - 1] = earlier_name(m, graph, index);
        return;
    default:
        if (node->n_input)
            node->input[below(m, node->n_input)] =
                below(m, 12) ? earlier_name(m, graph, index) : "";
    }
}

static void mutate_attribute(Mutator *m)
{
    Onnx__Attribute *attribute = any(m, &onnx__attribute__descriptor);
    if (!attribute)
        return;
    attribute->i = any_integer(m);
    attribute->f = any_float(m);
    if (!below(m, 3))
        attribute->ints = resized(m, attribute->ints, &attribute->n_ints, sizeof(int64_t));
    else if (attribute->n_ints)
        attribute->ints[below(m, attribute->n_ints)] = any_integer(m);
    if (attribute->s.len)
        attribute->s.data[below(m, attribute->s.len)] = (uint8_t)ANY_OF(m, "bhqkd,.->");
}

/* Keeps the payload as long as the shape needs. */
static void mutate_tensor(Mutator *m)
{
    Onnx__Tensor *tensor = any(m, &onnx__tensor__descriptor);
    size_t size = tensor ? dtype_size(tensor->data_type) : 0;
    if (!size || tensor->raw_data.len < size)
        return;
    size_t count = tensor->raw_data.len / size, at = below(m, count);
    if (!below(m, 3)) {
        DType type = below(m, 2) ? tensor->data_type : (DType)below(m, DT_BFLOAT16) + 1;
        tensor->data_type = dtype_size(type) && dtype_size(type) <= size ? type : tensor->data_type;
        tensor->n_dims = below(m, 6);
        tensor->dims = NEW_ARRAY(m->job, int64_t, tensor->n_dims);
        tensor->raw_data.len = dtype_size(tensor->data_type);
        for (size_t i = tensor->n_dims; i--; count /= MAX((size_t)tensor->dims[i], 1)) {
            tensor->dims[i] = (int64_t)(below(m, 2) ? count : below(m, MIN(count, 4) + 1));
            tensor->raw_data.len *= (size_t)tensor->dims[i];
        }
    } else if (dtype_is_float(tensor->data_type)) {
        number_store(tensor->data_type, tensor->raw_data.data, at, any_float(m));
    } else {
        memcpy(tensor->raw_data.data + at * size, &(int64_t){any_integer(m)}, MIN(size, 8));
    }
}

static void mutate_declaration(Mutator *m)
{
    static const char *const names[] = {"batch", "length", "past", "?"};
    Onnx__Graph *graph = m->model->graph;
    const Onnx__Type *type = graph->n_input ? graph->input[below(m, graph->n_input)]->type : NULL;
    Onnx__TensorType *tensor = type ? type->tensor_type : NULL;
    if (!tensor || !tensor->shape || !tensor->shape->n_dim)
        return;
    Onnx__Shape *shape = tensor->shape;
    Onnx__Dimension *dim = shape->dim[below(m, shape->n_dim)];
    switch (below(m, 12)) {
    case 0: tensor->elem_type = (DType)below(m, 30); break;
    case 1: tensor->shape = NULL; break;
    case 2: shape->dim = resized(m, shape->dim, &shape->n_dim, sizeof *shape->dim); break;
    default:
        dim->has_dim_value = !below(m, 2);
        dim->dim_value = any_integer(m);
        dim->dim_param = dim->has_dim_value ? NULL : (char *)ANY_OF(m, names);
    }
}

static void mutate_outputs(Mutator *m)
{
    Onnx__Graph *graph = any(m, &onnx__graph__descriptor);
    if (!graph || !graph->n_output)
        return;
    graph->output = resized(m, graph->output, &graph->n_output, sizeof *graph->output);
    graph->output[0] = CLONE(m->job, graph->output[0]);
    graph->output[0]->name = earlier_name(m, graph, graph->n_node);
}

static void mutate_opset(Mutator *m)
{
    Onnx__Opset *opset = any(m, &onnx__opset__descriptor);
    if (opset)
        opset->version = OLDEST_OPSET + (int64_t)below(m, 20);
}

static void *arena_alloc(void *job, size_t size)
{
    return job_alloc(job, size, 1);
}

static void arena_free(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

static void mutate(Job *job, void *context)
{
    static void (*const mutations[])(Mutator *) = {
        mutate_node,        mutate_node,    mutate_node,   mutate_node,   mutate_attribute,
        mutate_attribute,   mutate_tensor,  mutate_tensor, mutate_tensor, mutate_declaration,
        mutate_declaration, mutate_outputs, mutate_opset};
    Mutator *m = context;
    m->job = job;
    m->model =
        onnx__model__unpack(&(ProtobufCAllocator){arena_alloc, arena_free, job}, m->size, m->data);
    if (!m->model || !m->model->graph)
        return;
    for (size_t count = 1 + below(m, 2); count--;)
        ANY_OF(m, mutations)(m);
    if (onnx__model__get_packed_size(m->model) <= m->max_size)
        m->size = onnx__model__pack(m->model, m->data);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    Mutator mutator = {.state = seed, .data = data, .size = size, .max_size = max_size};
    job_run(&(OnnxfuseJob){0}, &(OnnxfuseError){0}, mutate, &mutator);
    return mutator.size;
}
