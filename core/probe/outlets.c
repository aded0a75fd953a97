#include "probe/outlets.h"

static Onnx__ValueInfo *declare(Job *job, const char *name)
{
    Onnx__ValueInfo *declaration = NEW(job, Onnx__ValueInfo);
    onnx__value_info__init(declaration);
    declaration->name = (char *)name;
    return declaration;
}

void graph_add_outputs(Graph *graph, Value *const values[], const char *const names[], size_t count)
{
    Job *job = graph->model->job;
    Node *exit = graph->exit;
    size_t before = (size_t)exit->n_inputs, after = before + count;
    Onnx__Graph *proto = CLONE(job, graph->proto);
    Use *uses = NEW_ARRAY(job, Use, after);
    proto->output = NEW_ARRAY(job, Onnx__ValueInfo *, after);
    proto->n_output = after;
    for (size_t i = 0; i < after; i++) {
        uses[i].user = exit;
        proto->output[i] = i < before ? graph->proto->output[i] : declare(job, names[i - before]);
        use_set(&uses[i], i < before ? exit->inputs[i].value : values[i - before]);
        if (i < before)
            use_set(&exit->inputs[i], NULL);
    }
    exit->inputs = uses;
    exit->n_inputs = (int)after;
    graph->proto = proto;
}

void node_widen(Node *node, size_t more)
{
    Value **outputs = NEW_ARRAY(node->graph->model->job, Value *, (size_t)node->n_outputs + more);
    if (node->n_outputs)
        memcpy(outputs, node->outputs, (size_t)node->n_outputs * sizeof *outputs);
    node->outputs = outputs;
}

Value *node_insert(Node *successor, Op op, Value *const inputs[], size_t count)
{
    Node *node = node_new(successor->graph, op, (int)count, 1);
    for (size_t i = 0; i < count; i++)
        use_set(&node->inputs[i], inputs[i]);
    node_place(node, successor);
    return node_add_output(node, 0, NULL);
}
