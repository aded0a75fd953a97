/* How coarsely a model rounds, which bounds how closely any rewriting of it can agree. */
#include "facts/facts.h"
#include "io/io.h"

static const DType finest_first[] = {DT_FLOAT, DT_FLOAT16, DT_BFLOAT16, DT_INT8};

static bool quantizes(const Node *node)
{
    return node->op == OP_QuantizeLinear || node->op == OP_DynamicQuantizeLinear ||
           node->op == OP_DynamicQuantizeMatMul ||
           (node->op == OP_MatMulNBits && attr_int(node, "accuracy_level", 0) == 4);
}

/* Marks the node too, for those that read it. An input's default counts as a weight. */
static bool is_of_weights(Node *node, uint64_t mark)
{
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && !input->tensor && !input->initializer &&
            !(input->producer && input->producer->visit == mark))
            return false;
    }
    if (node->n_bodies || op_has(node->op, MAY_BE_RANDOM))
        return false;
    node->visit = mark;
    return true;
}

/* Weights are rounded alike in the original and in the result, so only activations count. */
static bool rounds_to(const Graph *graph, DType type, uint64_t mark)
{
    FOR_NODES (node, graph) {
        job_tick(graph->model->job);
        const Value *output = output_of(node, 0);
        if (!is_of_weights(node, mark) &&
            (type == DT_INT8 ? quantizes(node) : output && output->type == type))
            return true;
        for (int i = 0; i < node->n_bodies; i++) {
            if (rounds_to(node->bodies[i], type, mark))
                return true;
        }
    }
    return false;
}

static void find_coarsest(Job *job, void *context)
{
    Model *model = model_load(job, job->request.input);
    size_t index = COUNT_OF(finest_first) - 1;
    model_import(model);
    facts_rebuild(model);
    while (index > 0 && !rounds_to(model->graph, finest_first[index], model_new_visit(model)))
        index--;
    *(int32_t *)context = finest_first[index];
}

OnnxfuseStatus onnxfuse_coarsest_type(const OnnxfuseJob *job, int32_t *type, OnnxfuseError *error)
{
    return job_run(job, error, find_coarsest, type);
}
