/* A copy of a model that gives its inner values as outputs, so that two models can be compared
 * step by step. The branches of an If are opened too; the bodies of loops are not. */
#include "base/text.h"
#include "facts/facts.h"
#include "io/io.h"
#include "probe/outlets.h"

#define MAX_SOURCES 8
#define MAX_DISTANCE 8 /* through values that are not exposed */

typedef struct {
    const char *name; /* of the output */
    Value *value;
} Outlet;

typedef VEC(Outlet) Outlets;

typedef struct {
    const OnnxfuseExposure *request;
    Model *model;
    Map wanted;  /* by name */
    Map exposed; /* by name: the first value that has it */
    Map varying; /* the nodes that depend on an input's elements */
    size_t serial;
} Exposer;

typedef struct {
    const char *at[MAX_SOURCES];
    size_t count;
} Sources;

static bool varies(const Exposer *exposer, const Value *value)
{
    return value && !value->tensor &&
           (!value->producer || map_pointer_get(&exposer->varying, value->producer));
}

static bool node_varies(const Exposer *exposer, const Node *node)
{
    bool varying = node->n_bodies > 0;
    for (int i = 0; node->op != OP_Shape && i < node->n_inputs; i++)
        varying |= varies(exposer, input_of(node, i));
    return varying;
}

static void find_sources(const Exposer *exposer, const Node *node, int distance, Sources *sources)
{
    for (int i = 0; i < node->n_inputs && sources->count < MAX_SOURCES; i++) {
        const Value *input = input_of(node, i);
        job_tick(exposer->model->job);
        if (!varies(exposer, input) || !input->producer)
            continue;
        if (input->name && map_text_get(&exposer->exposed, input->name) == input)
            sources->at[sources->count++] = input->name;
        else if (distance < MAX_DISTANCE && map_pointer_get(&exposer->varying, input->producer))
            find_sources(exposer, input->producer, distance + 1, sources);
    }
}

static bool adds(const Node *node)
{
    return node->op == OP_Add || node->op == OP_Sub || node->op == OP_Sum ||
           node->op == OP_SkipLayerNormalization || node->op == OP_SkipSimplifiedLayerNormalization;
}

static bool is_wanted(const Exposer *exposer, const Value *value)
{
    if (!value || !value->name || !*value->name || map_text_get(&exposer->exposed, value->name))
        return false;
    return exposer->request->names ? map_text_get(&exposer->wanted, value->name) != NULL
                                   : dtype_is_float(value->type);
}

static Value *as_float(Value *value, Graph *graph)
{
    Node *cast = node_new(graph, OP_Cast, 1, 1);
    use_set(&cast->inputs[0], value);
    attr_set(cast, INT_ATTR("to", DT_FLOAT));
    node_place(cast, graph->exit);
    return node_add_output(cast, 0, NULL);
}

static void expose_value(Exposer *exposer, Value *value, Outlets *outlets)
{
    Job *job = exposer->model->job;
    const OnnxfuseExposure *request = exposer->request;
    Sources sources = {0};
    find_sources(exposer, value->producer, 0, &sources);
    *map_text_slot(job, &exposer->exposed, value->name) = value;
    PUSH(job, outlets, (Outlet){job_format(job, ONNXFUSE_INNER_PREFIX "%s", value->name), value});
    if (request->visit)
        request->visit(request->context, &(OnnxfuseInner){value->name, sources.at, sources.count,
                                                          adds(value->producer)});
}

/* An outlet of another graph gives an empty tensor here. */
static void add_outputs(Exposer *exposer, Graph *graph, const Outlets *outlets)
{
    Job *job = exposer->model->job;
    Value **values = NEW_ARRAY(job, Value *, outlets->count);
    const char **names = NEW_ARRAY(job, const char *, outlets->count);
    const Tensor *empty = tensor_from_numbers(&exposer->model->tensors,
                                              (TensorType){DT_FLOAT, 1, &(int64_t){0}}, NULL);
    for (size_t i = 0; i < outlets->count; i++) {
        const Outlet *outlet = &outlets->at[i];
        names[i] = graph->owner ? job_format(job, "exposed_%zu", exposer->serial++) : outlet->name;
        values[i] = as_float(outlet->value->graph == graph ? outlet->value
                                                           : facts_constant(exposer->model, empty),
                             graph);
    }
    graph_add_outputs(graph, values, names, outlets->count);
}

static void expose_graph(Exposer *exposer, Graph *graph, Outlets *outlets);

static void expose_branches(Exposer *exposer, Node *node, Outlets *outlets)
{
    Job *job = exposer->model->job;
    Outlets inner = {0};
    for (int i = 0; i < node->n_bodies; i++)
        expose_graph(exposer, node->bodies[i], &inner);
    for (int i = 0; i < node->n_bodies; i++)
        add_outputs(exposer, node->bodies[i], &inner);
    node_widen(node, inner.count);
    for (size_t i = 0; i < inner.count; i++) {
        Value *output = node_add_output(node, node->n_outputs++, NULL);
        PUSH(job, outlets, (Outlet){inner.at[i].name, output});
    }
}

static void expose_graph(Exposer *exposer, Graph *graph, Outlets *outlets)
{
    FOR_NODES (node, graph) {
        job_tick(exposer->model->job);
        if (!node_varies(exposer, node))
            continue;
        *map_pointer_slot(exposer->model->job, &exposer->varying, node) = node;
        for (int i = 0; node->op != OP_If && i < node->n_outputs; i++) {
            if (is_wanted(exposer, node->outputs[i]))
                expose_value(exposer, node->outputs[i], outlets);
        }
        if (node->op == OP_If)
            expose_branches(exposer, node, outlets);
    }
}

static void expose(Job *job, void *context)
{
    const OnnxfuseExposure *request = context;
    Exposer exposer = {request, model_load(job, job->request.input), .serial = 0};
    Outlets outlets = {0};
    for (size_t i = 0; request->names && i < request->n_names; i++)
        *map_text_slot(job, &exposer.wanted, request->names[i]) = job;
    model_import(exposer.model);
    facts_rebuild(exposer.model);
    expose_graph(&exposer, exposer.model->graph, &outlets);
    add_outputs(&exposer, exposer.model->graph, &outlets);
    model_export(exposer.model);
    Written written = model_write(exposer.model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_expose(const OnnxfuseJob *job, const OnnxfuseExposure *exposure,
                               OnnxfuseError *error)
{
    return job_run(job, error, expose, (void *)exposure);
}
