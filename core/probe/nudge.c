/* A copy of a model whose weights have moved by an ulp. Every rounding after them then falls anew,
 * so the copy differs from the model as much as any exact rewriting of it may. */
#include "facts/facts.h"
#include "io/io.h"

#define FEWEST_ELEMENTS 8 /* a smaller constant may be an exponent, a bound or a scale of sizes */

typedef struct {
    Model *model;
    Map nudged; /* each copy that is made */
    uint64_t random;
} Nudger;

/* An STFT's window is none: no rule touches it, and the least change makes a phase jump. */
static bool is_weight(const Node *node, int index)
{
    const Value *value = input_of(node, index);
    if (!value || !value->tensor || !dtype_is_float(value->type) ||
        value->tensor->count < FEWEST_ELEMENTS || !tensor_can_derive(value->tensor))
        return false;
    InputRole role = op_input(node->op, index).role;
    return (role == INPUT_WEIGHT && node->op != OP_STFT) || role == INPUT_GAIN ||
           (node->op == OP_Gather && index == GATHER_DATA && value->tensor->rank == 2) ||
           (node->op == OP_Mul && value->tensor->rank == 1);
}

static const Tensor *nudged_rows(Nudger *nudger, const Tensor *tensor)
{
    size_t rows = (size_t)tensor->dims[0], size = dtype_size(tensor->type);
    void *factors = job_alloc(nudger->model->job, rows, size);
    for (size_t i = 0; i < rows; i++) {
        nudger->random = nudger->random * 6364136223846793005U + 1442695040888963407U;
        number_store(tensor->type, factors, i,
                     1 + (nudger->random >> 63 ? 1 : -1) * (Number)dtype_epsilon(tensor->type));
    }
    TensorType per_row = {tensor->type, 1, tensor->dims};
    return tensor_scale_rows(tensor,
                             tensor_from_memory(tensor->pool, per_row, factors, rows * size));
}

static void nudge_graph(Nudger *nudger, const Graph *graph)
{
    Model *model = nudger->model;
    FOR_NODES (node, graph) {
        job_tick(model->job);
        for (int i = 0; i < node->n_inputs; i++) {
            Value *weight = input_of(node, i);
            if (!is_weight(node, i) || map_pointer_get(&nudger->nudged, weight))
                continue;
            Value *copy = facts_constant(model, nudged_rows(nudger, weight->tensor));
            *map_pointer_slot(model->job, &nudger->nudged, copy) = copy;
            value_replace(weight, copy);
        }
        for (int i = 0; i < node->n_bodies; i++)
            nudge_graph(nudger, node->bodies[i]);
    }
}

static void nudge(Job *job, void *context)
{
    (void)context;
    Model *model = model_load(job, job->request.input);
    if (!model_obstacle(model)) {
        model_import(model);
        facts_rebuild(model);
        nudge_graph(&(Nudger){.model = model}, model->graph);
        model_export(model);
    }
    Written written = model_write(model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_nudge(const OnnxfuseJob *job, OnnxfuseError *error)
{
    return job_run(job, error, nudge, NULL);
}
