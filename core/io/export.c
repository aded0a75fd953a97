/* From a graph back to a proto. Whatever was loaded and not understood rides along in the copies.
 */
#include "io/io.h"

#include "io/functions.h"
#include "io/names.h"

typedef struct {
    Value *value;
    const Graph *home; /* the innermost graph that encloses all its uses */
} Placement;

typedef VEC(Onnx__Tensor *) TensorProtos;

typedef struct {
    Model *model;
    Job *job;
    Map placed; /* constant to Placement */
    VEC(Placement *) placements;
    Map initializers; /* Graph to TensorProtos */
} Exporter;

static bool encloses(const Graph *outer, const Graph *graph)
{
    while (graph && graph != outer)
        graph = graph_parent(graph);
    return graph != NULL;
}

static Placement *new_placement(Exporter *exporter, Value *constant, const Graph *home)
{
    Placement *placement = CLONE(exporter->job, (&(Placement){constant, home}));
    PUSH(exporter->job, &exporter->placements, placement);
    return placement;
}

/* A GPU's provider copies an outer constant on every run of a body that needs it on both host and
 * device. So each body has its own short lists of integers, under the same name. */
static bool is_repeated_in_bodies(const Tensor *tensor)
{
    return tensor->type == DT_INT64 && tensor->count <= MAX_RANK;
}

static void place_constant(Exporter *exporter, Value *constant, const Graph *reader)
{
    void **slot = map_pointer_slot(exporter->job, &exporter->placed, constant);
    Placement *placement = *slot;
    if (!placement ||
        (is_repeated_in_bodies(constant->tensor) && !encloses(placement->home, reader)))
        *slot = placement = new_placement(exporter, constant, reader);
    while (!encloses(placement->home, reader))
        placement->home = graph_parent(placement->home);
}

/* A graph before its bodies, so that none of them repeats a name of an enclosing one. */
static void place_constants(Exporter *exporter, const Graph *graph)
{
    for (const Node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_inputs; i++) {
            if (input_of(node, i) && input_of(node, i)->tensor)
                place_constant(exporter, input_of(node, i), graph);
        }
    }
    for (const Node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_bodies; i++)
            place_constants(exporter, node->bodies[i]);
    }
}

static TensorProtos *initializers_of(Exporter *exporter, const Graph *graph)
{
    void **slot = map_pointer_slot(exporter->job, &exporter->initializers, graph);
    if (!*slot)
        *slot = NEW(exporter->job, TensorProtos);
    return *slot;
}

static void add_initializer(Exporter *exporter, const Graph *graph, const Value *value)
{
    Onnx__Tensor *proto = NEW(exporter->job, Onnx__Tensor);
    onnx__tensor__init(proto);
    if (value->initializer) {
        *proto = *value->initializer;
    } else {
        proto->n_dims = (size_t)value->tensor->rank;
        proto->dims = (int64_t *)value->tensor->dims;
        proto->has_data_type = proto->has_handle = true;
        proto->data_type = value->tensor->type;
        proto->handle = value->tensor->handle;
    }
    proto->name = (char *)value->name;
    TensorProtos *list = initializers_of(exporter, graph);
    PUSH(exporter->job, list, proto);
    /* IR 3 would need it listed as an input, and IR 10 brought the 4-bit types. */
    int64_t needed = !value->initializer && value->tensor->type == DT_UINT4 ? 10 : 4;
    exporter->model->proto->ir_version = MAX(exporter->model->proto->ir_version, needed);
}

static Onnx__Graph *export_graph(Exporter *exporter, const Graph *graph);

static Onnx__Attribute **export_attributes(Exporter *exporter, const Node *node)
{
    Job *job = exporter->job;
    if (!node->n_bodies)
        return node->attributes;
    Onnx__Attribute **attributes = NEW_ARRAY(job, Onnx__Attribute *, node->n_attributes);
    Graph **body = node->bodies;
    for (int i = 0; i < node->n_attributes; i++) {
        Onnx__Attribute *attribute = attributes[i] = CLONE(job, node->attributes[i]);
        attribute->graphs = NEW_ARRAY(job, Onnx__Graph *, attribute->n_graphs);
        for (size_t k = 0; k < attribute->n_graphs; k++)
            attribute->graphs[k] = export_graph(exporter, *body++);
        if (attribute->g)
            attribute->g = export_graph(exporter, *body++);
    }
    return attributes;
}

static char *name_or_omitted(const Value *value)
{
    return (char *)(value ? value->name : "");
}

static Onnx__Node *export_node(Exporter *exporter, const Node *node)
{
    Job *job = exporter->job;
    Onnx__Node *proto = NEW(job, Onnx__Node);
    onnx__node__init(proto);
    if (node->proto) {
        *proto = *node->proto;
    } else {
        proto->op_type = (char *)op_table[node->op].type;
        proto->domain = op_table[node->op].contrib ? CONTRIB_DOMAIN : NULL;
    }
    if (op_table[node->op].contrib)
        model_import_opset(exporter->model, CONTRIB_DOMAIN, 1);
    proto->name = (char *)node->name;
    proto->n_input = (size_t)node->n_inputs;
    proto->input = NEW_ARRAY(job, char *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++)
        proto->input[i] = name_or_omitted(input_of(node, i));
    proto->n_output = (size_t)node->n_outputs;
    proto->output = NEW_ARRAY(job, char *, node->n_outputs);
    for (int i = 0; i < node->n_outputs; i++)
        proto->output[i] = name_or_omitted(node->outputs[i]);
    proto->n_attribute = (size_t)node->n_attributes;
    proto->attribute = export_attributes(exporter, node);
    return proto;
}

static Onnx__ValueInfo *declare(Job *job, const Onnx__ValueInfo *declared, const Value *value)
{
    Onnx__ValueInfo *copy = CLONE(job, declared);
    copy->name = (char *)value->name;
    return copy;
}

static void export_nodes(Exporter *exporter, const Graph *graph, Onnx__Graph *proto)
{
    Job *job = exporter->job;
    VEC(Onnx__Node *) nodes = {0};
    VEC(Onnx__ValueInfo *) declarations = {0};
    FOR_NODES (node, graph) {
        job_tick(job);
        Onnx__Node *exported = export_node(exporter, node);
        PUSH(job, &nodes, exported);
        for (int i = 0; i < node->n_outputs; i++) {
            const Value *output = node->outputs[i];
            if (output && output->declared && !value_is_output(output))
                PUSH(job, &declarations, declare(job, output->declared, output));
        }
    }
    proto->node = nodes.at;
    proto->n_node = nodes.count;
    proto->value_info = declarations.at;
    proto->n_value_info = declarations.count;
}

/* A branch that a rule made leaves its outputs' types to inference, but onnx can infer nothing for
 * a fused operator. No shape is given, as the other branch's may differ. */
static Onnx__ValueInfo *declare_output(Job *job, const Onnx__ValueInfo *declared,
                                       const Value *value)
{
    Onnx__ValueInfo *output = declare(job, declared, value);
    const Onnx__Type *known = value->declared ? value->declared->type : NULL;
    if (!output->type && known && known->tensor_type) {
        output->type = CLONE(job, known);
        output->type->tensor_type = CLONE(job, known->tensor_type);
        output->type->tensor_type->shape = NULL;
    }
    return output;
}

static void export_interface(Exporter *exporter, const Graph *graph, Onnx__Graph *proto)
{
    Job *job = exporter->job;
    proto->n_input = graph->inputs.count;
    proto->input = NEW_ARRAY(job, Onnx__ValueInfo *, proto->n_input);
    for (size_t i = 0; i < proto->n_input; i++) {
        const Value *input = graph->inputs.at[i];
        proto->input[i] = declare(job, input->declared, input);
        if (input->initializer)
            add_initializer(exporter, graph, input);
    }
    proto->output = NEW_ARRAY(job, Onnx__ValueInfo *, proto->n_output);
    for (size_t i = 0; i < proto->n_output; i++)
        proto->output[i] =
            declare_output(job, graph->proto->output[i], graph->exit->inputs[i].value);
}

static void export_opaque(Exporter *exporter, const Graph *graph, Onnx__Graph *proto)
{
    Job *job = exporter->job;
    proto->sparse_initializer =
        job_copy(job, proto->sparse_initializer, proto->n_sparse_initializer,
                 sizeof *proto->sparse_initializer);
    for (size_t i = 0; i < graph->opaque.count; i++) {
        const Value *value = graph->opaque.at[i];
        if (value->initializer) {
            add_initializer(exporter, graph, value);
            continue;
        }
        Onnx__SparseTensor **sparse = &proto->sparse_initializer[value->sparse_index];
        *sparse = CLONE(job, *sparse);
        (*sparse)->values = CLONE(job, (*sparse)->values);
        (*sparse)->values->name = (char *)value->name;
    }
}

static Onnx__Graph *export_graph(Exporter *exporter, const Graph *graph)
{
    Onnx__Graph *proto = CLONE(exporter->job, graph->proto);
    export_interface(exporter, graph, proto);
    export_opaque(exporter, graph, proto);
    export_nodes(exporter, graph, proto);
    proto->initializer = initializers_of(exporter, graph)->at;
    proto->n_initializer = initializers_of(exporter, graph)->count;
    return proto;
}

void model_export(Model *model)
{
    Exporter exporter = {.model = model, .job = model->job};
    names_assign(model);
    graph_check(model->graph, "the last rewrite");
    place_constants(&exporter, model->graph);
    for (size_t i = 0; i < exporter.placements.count; i++)
        add_initializer(&exporter, exporter.placements.at[i]->home,
                        exporter.placements.at[i]->value);
    model->proto->graph = export_graph(&exporter, model->graph);
    model->proto->n_functions = 0;
}
