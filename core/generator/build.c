#include "generator/build.h"

Value *put_input(Graph *g, Onnx__ValueInfo *declared)
{
    Value *input = value_new(g, declared->name);
    input->declared = declared;
    PUSH(g->model->job, &g->inputs, input);
    return input;
}

Node *put_node(Graph *g, Op op, Inputs inputs, int n_outputs)
{
    Node *node = node_new(g, op, inputs.count, n_outputs);
    for (int i = 0; i < inputs.count; i++)
        use_set(&node->inputs[i], inputs.at[i]);
    for (int i = 0; i < n_outputs; i++)
        node_add_output(node, i, "search");
    node_place(node, g->exit);
    return node;
}

Value *put_with(Graph *g, Op op, Inputs inputs, Attr attr)
{
    Node *node = put_node(g, op, inputs, 1);
    attr_set(node, attr);
    return node->outputs[0];
}

Value *put_ints(Graph *g, size_t count, const int64_t *values)
{
    Model *model = g->model;
    TensorType type = {DT_INT64, 1, &(int64_t){(int64_t)count}};
    const void *kept = job_copy(model->job, values, count, sizeof *values);
    return value_of_tensor(model,
                           tensor_from_memory(&model->tensors, type, kept, count * sizeof *values));
}

Value *put_int(Graph *g, int64_t value)
{
    return put_ints(g, 1, &value);
}

Value *put_number(Graph *g, DType type, Number value)
{
    return value_of_tensor(
        g->model, tensor_from_numbers(&g->model->tensors, (TensorType){type, 0, NULL}, &value));
}

Value *put_cast(Graph *g, Value *value, DType type)
{
    return put_with(g, OP_Cast, IN(value), INT_ATTR("to", type));
}

Value *put_size(Graph *g, Value *value, int axis)
{
    return PUT(g, Gather, PUT(g, Shape, value), put_int(g, axis));
}

Value *put_range(Graph *g, Value *start, Value *end)
{
    Value *axes = put_int(g, 0), *from = PUT(g, Squeeze, start, axes);
    return PUT(g, Range, from, PUT(g, Squeeze, end, axes), put_number(g, DT_INT64, 1));
}

Value *put_columns(Graph *g, Value *matrix, Value *start, Value *end)
{
    return PUT(g, Slice, matrix, start, end, put_int(g, 1));
}

Value *put_as_column(Graph *g, Value *value)
{
    return PUT(g, Reshape, value, put_ints(g, 2, (const int64_t[]){-1, 1}));
}

Value *put_filled(Graph *g, Value *value, Value *rows, Value *columns)
{
    return PUT(g, Expand, value, PUT_ON_AXIS(g, Concat, 0, rows, columns));
}

Value *put_repeated(Graph *g, Value *value, Value *rows)
{
    Value *times = PUT(g, Div, rows, put_size(g, value, 0));
    return PUT(g, Gather, value, PUT(g, Div, put_range(g, put_int(g, 0), rows), times));
}

Top put_top(Graph *g, Value *matrix, Value *count)
{
    const Node *node = put_node(g, OP_TopK, IN(matrix, count), 2);
    return (Top){node->outputs[0], node->outputs[1]};
}

Onnx__ValueInfo *declare_tensor(Job *job, const char *name, DType type)
{
    Onnx__ValueInfo *declared = NEW(job, Onnx__ValueInfo);
    onnx__value_info__init(declared);
    declared->name = (char *)name;
    onnx__type__init(declared->type = NEW(job, Onnx__Type));
    onnx__tensor_type__init(declared->type->tensor_type = NEW(job, Onnx__TensorType));
    declared->type->tensor_type->has_elem_type = true;
    declared->type->tensor_type->elem_type = type;
    return declared;
}

Onnx__ValueInfo *declare_shaped(Job *job, const char *name, DType type, int rank,
                                const char *const *sizes)
{
    Onnx__ValueInfo *declared = declare_tensor(job, name, type);
    Onnx__Shape *shape = declared->type->tensor_type->shape = NEW(job, Onnx__Shape);
    onnx__shape__init(shape);
    shape->n_dim = (size_t)rank;
    shape->dim = NEW_ARRAY(job, Onnx__Dimension *, rank);
    for (int axis = 0; axis < rank; axis++) {
        Onnx__Dimension *dim = shape->dim[axis] = NEW(job, Onnx__Dimension);
        onnx__dimension__init(dim);
        dim->dim_param = (char *)sizes[axis];
        dim->has_dim_value = !sizes[axis];
        dim->dim_value = 1;
    }
    return declared;
}

Onnx__Graph *declare_graph(Job *job, const char *name, size_t n_outputs)
{
    Onnx__Graph *proto = NEW(job, Onnx__Graph);
    onnx__graph__init(proto);
    proto->name = (char *)name;
    proto->n_output = n_outputs;
    proto->output = NEW_ARRAY(job, Onnx__ValueInfo *, n_outputs);
    return proto;
}
