#include "target/opset/conversion.h"

void refuse(const Conversion *c, const char *why)
{
    job_fail(c->model->job, ONNXFUSE_INVALID_OPTION,
             "the %.60s '%.200s' cannot be converted from opset %lld to %lld: %s; export the model "
             "at that opset, or leave the option out",
             node_type(c->node), node_label(c->node), (long long)c->model->opset,
             (long long)c->opset, why);
}

/* Values point at the uses, so those move one by one. */
static void widen(Node *node, int n_inputs)
{
    Use *inputs = NEW_ARRAY(node->graph->model->job, Use, n_inputs);
    for (int i = 0; i < n_inputs; i++) {
        inputs[i].user = node;
        use_set(&inputs[i], input_of(node, i));
        if (i < node->n_inputs)
            use_set(&node->inputs[i], NULL);
    }
    node->inputs = inputs;
    node->n_inputs = n_inputs;
}

void set_input(Conversion *c, int index, Value *value)
{
    if (index >= c->node->n_inputs)
        widen(c->node, index + 1);
    use_set(&c->node->inputs[index], value);
}

void set_op(Conversion *c, Op op)
{
    Node *node = c->node;
    for (int i = 0; i < op_table[op].required_inputs; i++) {
        if (!input_of(node, i) || node->n_bodies)
            refuse(c, "it is malformed");
    }
    Onnx__Node *proto = CLONE(c->model->job, node->proto);
    proto->op_type = (char *)op_table[op].type;
    node->proto = proto;
    c->model->n_nodes_of[node->op]--;
    c->model->n_nodes_of[op]++;
    node->op = op;
}

static Value *from_memory(const Conversion *c, TensorType type, const void *memory, size_t bytes)
{
    return facts_constant(c->model, tensor_from_memory(&c->model->tensors, type, memory, bytes));
}

Value *int64_scalar(const Conversion *c, int64_t value)
{
    return from_memory(c, (TensorType){DT_INT64, 0, NULL}, &value, sizeof value);
}

Value *int64_list(const Conversion *c, size_t count, const int64_t *values)
{
    const int64_t length = (int64_t)count;
    return from_memory(c, (TensorType){DT_INT64, 1, &length}, values, count * sizeof *values);
}

Value *float_list(const Conversion *c, size_t count, const float *values)
{
    const int64_t length = (int64_t)count;
    return from_memory(c, (TensorType){DT_FLOAT, 1, &length}, values, count * sizeof *values);
}

void ints_to_input(Conversion *c, const char *attribute, int index)
{
    const Onnx__Attribute *list = attr_remove(c->node, attribute);
    if (list && list->n_ints)
        set_input(c, index, int64_list(c, list->n_ints, list->ints));
}

void float_to_input(Conversion *c, const char *attribute, int index, DType type)
{
    const Onnx__Attribute *number = attr_remove(c->node, attribute);
    if (!number)
        return;
    if (!dtype_is_float(type))
        refuse(c, "its input is not known to be of a float type");
    const Tensor *scalar =
        tensor_from_numbers(&c->model->tensors, (TensorType){type, 0, NULL}, &(Number){number->f});
    set_input(c, index, facts_constant(c->model, scalar));
}

static Node *add_node(Op op, Value *first, Value *second, Node *successor)
{
    Node *node = node_new(successor->graph, op, second ? 2 : 1, 1);
    use_set(&node->inputs[0], first);
    if (second)
        use_set(&node->inputs[1], second);
    node_place(node, successor);
    return node;
}

Value *add_before(const Conversion *c, Op op, Value *first, Value *second)
{
    return node_add_output(add_node(op, first, second, c->node), 0, NULL);
}

Node *add_after(const Conversion *c, Op op, Value *second)
{
    Value *result = c->node->outputs[0];
    Node *node = add_node(op, node_add_output(c->node, 0, NULL), second, c->node->next);
    node->outputs[0] = result;
    result->producer = node;
    return node;
}
