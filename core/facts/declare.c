/* Between the facts and the shapes that a model declares. */
#include "facts/facts.h"

#include "base/text.h"

static Onnx__Dimension *new_dimension(Job *job, const Sym *size)
{
    Onnx__Dimension *dim = NEW(job, Onnx__Dimension);
    onnx__dimension__init(dim);
    dim->has_dim_value = sym_to_int(size, &dim->dim_value);
    dim->dim_param = (char *)sym_name(size);
    return dim;
}

static Onnx__ValueInfo *declaration_of(Job *job, const Value *value)
{
    Onnx__TensorType *tensor = NEW(job, Onnx__TensorType);
    onnx__tensor_type__init(tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = value->type;
    if (rank_of(value) >= 0) {
        tensor->shape = NEW(job, Onnx__Shape);
        onnx__shape__init(tensor->shape);
        tensor->shape->n_dim = (size_t)rank_of(value);
        tensor->shape->dim = NEW_ARRAY(job, Onnx__Dimension *, rank_of(value));
        for (int i = 0; i < rank_of(value); i++)
            tensor->shape->dim[i] = new_dimension(job, dim_of(value, i));
    }
    Onnx__ValueInfo *declaration = NEW(job, Onnx__ValueInfo);
    onnx__value_info__init(declaration);
    declaration->type = NEW(job, Onnx__Type);
    onnx__type__init(declaration->type);
    declaration->type->tensor_type = tensor;
    return declaration;
}

static bool is_fused(Op op)
{
    return op_table[op].contrib || op_lists_kernels(op);
}

static void declare_graph(Graph *graph)
{
    Model *model = graph->model;
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_outputs; i++) {
            Value *value = node->outputs[i];
            /* For what the facts do not cover, the model's own word is all that a runtime has. */
            if (!value || node->op == OP_Unknown || !value->type)
                continue;
            value->declared = is_fused(node->op) ? declaration_of(model->job, value) : NULL;
        }
        for (int i = 0; i < node->n_bodies; i++) {
            symbols_enter(model->symbols, node->bodies[i]);
            declare_graph(node->bodies[i]);
            symbols_leave(model->symbols);
        }
    }
}

void facts_declare(Model *model)
{
    declare_graph(model->graph);
}

static const Onnx__Shape *declared_shape(const Onnx__ValueInfo *declaration)
{
    static const Onnx__Shape none = ONNX__SHAPE__INIT;
    const Onnx__Type *type = declaration->type;
    return type && type->tensor_type && type->tensor_type->shape ? type->tensor_type->shape : &none;
}

/* A copy, since the bodies of an inlined function share their protos. */
static Onnx__ValueInfo *with_size(Job *job, Onnx__ValueInfo *declared, int axis, const Sym *size)
{
    if (declared_shape(declared)->n_dim <= (size_t)axis)
        return declared;
    declared = CLONE(job, declared);
    declared->type = CLONE(job, declared->type);
    Onnx__TensorType *tensor = declared->type->tensor_type =
        CLONE(job, declared->type->tensor_type);
    Onnx__Shape *shape = tensor->shape = CLONE(job, tensor->shape);
    shape->dim = job_copy(job, shape->dim, shape->n_dim, sizeof *shape->dim);
    shape->dim[axis] = new_dimension(job, size);
    return declared;
}

static void declare_output_size(Graph *graph, int output, int axis, const Sym *size)
{
    Job *job = graph->model->job;
    Onnx__Graph *proto = CLONE(job, graph->proto);
    proto->output = job_copy(job, proto->output, proto->n_output, sizeof *proto->output);
    proto->output[output] = with_size(job, proto->output[output], axis, size);
    graph->proto = proto;
}

void facts_declare_unit_axis(Graph *graph, int output, int axis)
{
    declare_output_size(graph, output, axis, sym_int(graph->model->symbols, 1));
}

void facts_declare_output_rows(Graph *graph, int output, const char *name)
{
    declare_output_size(graph, output, 0, sym_named(graph->model->symbols, name));
}

void facts_declare_input_rows(Value *input, const char *name)
{
    const Model *model = input->graph->model;
    input->shape.dim[0] = sym_named(model->symbols, name);
    input->declared = with_size(model->job, input->declared, 0, input->shape.dim[0]);
}

/* Outputs keep the name: exporters reuse an input's for outputs of another size. */
bool facts_pin(Model *model, const char *name, int64_t size)
{
    const Onnx__Graph *graph = model->proto->graph;
    bool found = false;
    for (size_t i = 0; i < graph->n_input; i++) {
        const Onnx__Shape *shape = declared_shape(graph->input[i]);
        for (size_t k = 0; k < shape->n_dim; k++) {
            Onnx__Dimension *dim = shape->dim[k];
            if (!text_equal(dim->dim_param, name))
                continue;
            dim->dim_param = NULL;
            dim->has_dim_value = found = true;
            dim->dim_value = size;
        }
    }
    return found;
}

const char *facts_dimension_names(const Model *model)
{
    enum { MAX_NAMES = 20 };
    const Onnx__Graph *graph = model->proto->graph;
    const char *names = "none";
    Map listed = {0};
    for (size_t i = 0; i < graph->n_input; i++) {
        const Onnx__Shape *shape = declared_shape(graph->input[i]);
        for (size_t k = 0; k < shape->n_dim && listed.count < MAX_NAMES; k++) {
            char *name = shape->dim[k]->dim_param;
            if (!name || !*name || map_text_get(&listed, name))
                continue;
            names = listed.count ? job_format(model->job, "%s, %s", names, name) : name;
            *map_text_slot(model->job, &listed, name) = name;
        }
    }
    return names;
}
