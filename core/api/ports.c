/* A model's inputs and outputs, by which the models of a folder are linked. */
#include "api/program.h"

#include "api/report.h"
#include "base/text.h"
#include "facts/facts.h"
#include "io/io.h"
#include "rules/generation/cross_attention.h"

_Static_assert(ONNXFUSE_PORT_RANK == MAX_RANK, "a port holds any shape that the facts follow");

typedef struct {
    OnnxfuseVisitPort visit;
    void *context;
    Map numbers; /* each size that is not fixed, to its number */
} Listing;

static int64_t number_of(Job *job, Listing *listing, const Value *value, int axis)
{
    if (static_dim(value, axis) >= 0)
        return static_dim(value, axis);
    void **slot = map_pointer_slot(job, &listing->numbers, dim_of(value, axis));
    if (!*slot)
        *slot = CLONE(job, &(int64_t){-1 - (int64_t)listing->numbers.count});
    return *(const int64_t *)*slot;
}

static bool shares_rows(const Onnx__ValueInfo *declared)
{
    const Onnx__TensorType *tensor = declared->type ? declared->type->tensor_type : NULL;
    const char *rows =
        tensor && tensor->shape && tensor->shape->n_dim ? tensor->shape->dim[0]->dim_param : NULL;
    return text_equal(rows, MADE_ROWS) || text_equal(rows, STORED_ROWS);
}

size_t count_shared_rows(const Model *model)
{
    const Onnx__Graph *graph = model->proto->graph;
    size_t count = 0;
    for (size_t i = 0; i < graph->n_input; i++)
        count += shares_rows(graph->input[i]);
    for (size_t i = 0; i < graph->n_output; i++)
        count += shares_rows(graph->output[i]);
    return count;
}

static void list_port(Job *job, Listing *listing, const Onnx__ValueInfo *declared,
                      const Value *value, bool is_output)
{
    OnnxfusePort port = {.name = text_or_empty(declared->name),
                         .is_output = is_output,
                         .holds_floats = !value->type || dtype_is_float(value->type),
                         .type = value->type,
                         .rank = rank_of(value),
                         .shares_rows = shares_rows(declared)};
    for (int axis = 0; axis < port.rank; axis++)
        port.dims[axis] = number_of(job, listing, value, axis);
    listing->visit(listing->context, &port);
}

static void list_ports(Job *job, void *context)
{
    Model *model = model_load(job, job->request.input);
    if (model_obstacle(model))
        return;
    model_import(model);
    facts_rebuild(model);
    const Graph *graph = model->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        list_port(job, context, graph->inputs.at[i]->declared, graph->inputs.at[i], false);
    for (int i = 0; i < graph->exit->n_inputs; i++)
        list_port(job, context, graph->proto->output[i], input_of(graph->exit, i), true);
}

OnnxfuseStatus onnxfuse_ports(const OnnxfuseJob *job, OnnxfuseVisitPort visit, void *context,
                              OnnxfuseError *error)
{
    return job_run(job, error, list_ports, &(Listing){visit, context, {0}});
}
