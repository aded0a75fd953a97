#include "io/webgpu_guard.h"

#include "base/text.h"
#include "io/functions.h"
#include "ir/attribute.h"

/* The provider's error quotes it. */
#define GUARD_NAME                                                                       \
    "This model is made for the CPU. For WebGPU, optimize its original with onnxfuse's " \
    "target=webgpu"

#define PREFIX "onnxfuse.guard."

static bool has_new_attention(const Graph *graph)
{
    FOR_NODES (node, graph) {
        if (op_has(node->op, ATTENDS) && !node->proto)
            return true;
        for (int i = 0; i < node->n_bodies; i++) {
            if (has_new_attention(node->bodies[i]))
                return true;
        }
    }
    return false;
}

static bool is_operator(const Onnx__Node *node, Op op)
{
    return text_equal(node->op_type, op_table[op].type) &&
           text_equal(node->domain, CONTRIB_DOMAIN) && node->n_output == 1;
}

/* Attention of one value to itself, under key padding. */
static bool may_be_guard(const Onnx__Node *node)
{
    return is_operator(node, OP_MultiHeadAttention) && node->n_input == MHA_PADDING + 1 &&
           text_equal(node->input[MHA_QUERY], node->input[MHA_KEY]) &&
           text_equal(node->input[MHA_QUERY], node->input[MHA_VALUE]);
}

typedef struct {
    size_t n_reads;
    const Onnx__Node *dequantizer; /* that makes it */
} Named;

typedef struct {
    Job *job;
    Map named; /* the graphs' inputs, and all that is read or dequantized */
} Names;

static Named *named(Names *names, const char *name)
{
    void **slot = map_text_slot(names->job, &names->named, text_or_empty(name));
    return *slot = *slot ? *slot : NEW(names->job, Named);
}

static void note_graph(Names *names, const Onnx__Graph *graph)
{
    for (size_t i = 0; i < graph->n_input; i++)
        named(names, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_output; i++)
        named(names, graph->output[i]->name)->n_reads++;
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__Node *node = graph->node[i];
        job_tick(names->job);
        for (size_t k = 0; k < node->n_input; k++)
            named(names, node->input[k])->n_reads++;
        if (is_operator(node, OP_DequantizeLinear))
            named(names, node->output[0])->dequantizer = node;
        for (size_t k = 0; k < node->n_attribute; k++) {
            if (node->attribute[k]->g)
                note_graph(names, node->attribute[k]->g);
        }
    }
}

Map webgpu_guard_find(Job *job, const Onnx__Graph *graph)
{
    enum { N_OPERANDS = 3 };
    Names names = {.job = job};
    Map found = {0};
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__Node *node = graph->node[i];
        if (!may_be_guard(node))
            continue;
        if (!names.named.count)
            note_graph(&names, graph);
        const Named *operand = named(&names, node->input[MHA_QUERY]);
        if (named(&names, node->output[0])->n_reads || !operand->dequantizer ||
            operand->n_reads != N_OPERANDS)
            continue;
        *map_pointer_slot(job, &found, node) = graph->node[i];
        *map_pointer_slot(job, &found, operand->dequantizer) = graph->node[i];
    }
    return found;
}

void webgpu_guard_remove(Model *model)
{
    Onnx__Graph *graph = model->proto->graph;
    Map guard = webgpu_guard_find(model->job, graph);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        if (!map_pointer_get(&guard, graph->node[i]))
            graph->node[kept++] = graph->node[i];
    }
    model->had_webgpu_guard |= kept < graph->n_node;
    graph->n_node = kept;
}

bool webgpu_guard_is_needed(const Model *model)
{
    return model->had_webgpu_guard || has_new_attention(model->graph);
}

/* Of one element, whose bytes are all 1. Its value does not matter. */
static Onnx__Tensor *new_tensor(Job *job, const char *name, DType type, size_t rank)
{
    static int64_t dims[] = {1, 1, 1};
    static uint8_t bytes[] = {1, 1, 1, 1};
    Onnx__Tensor *tensor = NEW(job, Onnx__Tensor);
    onnx__tensor__init(tensor);
    tensor->name = (char *)name;
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = type;
    tensor->n_dims = rank;
    tensor->dims = dims;
    tensor->raw_data = (ProtobufCBinaryData){(size_t)dtype_bits(type) / 8, bytes};
    return tensor;
}

static Onnx__Node *new_node(Job *job, const char *type, size_t n_inputs, char **inputs,
                            char *output)
{
    Onnx__Node *node = NEW(job, Onnx__Node);
    onnx__node__init(node);
    node->op_type = (char *)type;
    node->domain = CONTRIB_DOMAIN;
    node->n_input = n_inputs;
    node->input = job_copy(job, inputs, n_inputs, sizeof *inputs);
    node->n_output = 1;
    node->output = CLONE(job, &output);
    return node;
}

typedef struct {
    char *code, *scale, *padding, *x, *y;
} GuardNames;

static char *free_name(Names *names, const char *role)
{
    char *name = job_format(names->job, PREFIX "%s", role);
    while (map_text_get(&names->named, name))
        name = job_format(names->job, "%s_", name);
    return name;
}

/* Another tool may have made inputs or outputs of an earlier guard's values, which then stay. */
static GuardNames choose_names(Job *job, const Onnx__Graph *graph)
{
    Names names = {.job = job};
    note_graph(&names, graph);
    return (GuardNames){free_name(&names, "code"), free_name(&names, "scale"),
                        free_name(&names, "padding"), free_name(&names, "x"),
                        free_name(&names, "y")};
}

/* WebGPU refuses key padding. The runtime would fold attention on constants away as it loads the
 * model, but it folds no DequantizeLinear. */
static void add_nodes(Job *job, Onnx__Graph *graph, GuardNames names)
{
    char *quantized[] = {names.code, names.scale};
    char *operands[] = {names.x, names.x, names.x, "", names.padding};
    Onnx__Node *attention =
        new_node(job, op_table[OP_MultiHeadAttention].type, COUNT_OF(operands), operands, names.y);
    attention->name = GUARD_NAME;
    attention->n_attribute = 1;
    attention->attribute = NEW(job, Onnx__Attribute *);
    attention->attribute[0] = attr_new(job, INT_ATTR("num_heads", 1));

    VEC(Onnx__Node *) nodes = {0};
    for (size_t i = 0; i < graph->n_node; i++)
        PUSH(job, &nodes, graph->node[i]);
    PUSH(
        job, &nodes,
        new_node(job, op_table[OP_DequantizeLinear].type, COUNT_OF(quantized), quantized, names.x));
    PUSH(job, &nodes, attention);
    graph->node = nodes.at;
    graph->n_node = nodes.count;
}

static void add_constants(Job *job, Onnx__Graph *graph, GuardNames names)
{
    VEC(Onnx__Tensor *) tensors = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        PUSH(job, &tensors, graph->initializer[i]);
    PUSH(job, &tensors, new_tensor(job, names.code, DT_UINT8, 3));
    PUSH(job, &tensors, new_tensor(job, names.scale, DT_FLOAT, 0));
    PUSH(job, &tensors, new_tensor(job, names.padding, DT_INT32, 2));
    graph->initializer = tensors.at;
    graph->n_initializer = tensors.count;
}

void webgpu_guard_add(Model *model)
{
    const int64_t first_ir_with_constants = 4; /* that are no inputs */
    GuardNames names = choose_names(model->job, model->proto->graph);
    add_nodes(model->job, model->proto->graph, names);
    add_constants(model->job, model->proto->graph, names);
    model_import_opset(model, CONTRIB_DOMAIN, 1);
    model->proto->ir_version = MAX(model->proto->ir_version, first_ir_with_constants);
}
