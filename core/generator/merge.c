/* A decoder's first and later step as one model: If(use_cache_branch, later, first). The inputs and
 * outputs are those that Optimum gives a merged decoder, so that its loaders take this one. */
#include "generator/generator.h"

#include "base/text.h"
#include "generator/build.h"
#include "generator/splice.h"
#include "target/stamp.h"

#define SWITCH_NAME "use_cache_branch"

enum { ATTR_GRAPH = 5 }; /* of ONNX's AttributeType */

static Value *find_input(const Graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->inputs.count; i++) {
        job_tick(graph->model->job);
        if (text_equal(graph->inputs.at[i]->name, name))
            return graph->inputs.at[i];
    }
    return NULL;
}

static Value *find_output(const Graph *graph, const char *name)
{
    for (int i = 0; i < graph->exit->n_inputs; i++) {
        job_tick(graph->model->job);
        if (text_equal(graph->proto->output[i]->name, name))
            return input_of(graph->exit, i);
    }
    return NULL;
}

static const Onnx__Shape *declared_shape(Job *job, const Onnx__ValueInfo *declared)
{
    if (!declared || !declared->type || !declared->type->tensor_type ||
        !declared->type->tensor_type->shape)
        REFUSE(job, "an input or an output is no tensor of a known rank");
    return declared->type->tensor_type->shape;
}

static bool has_size_named(const Model *part, const char *name)
{
    for (size_t i = 0; i < part->graph->inputs.count; i++) {
        const Onnx__Shape *shape = declared_shape(part->job, part->graph->inputs.at[i]->declared);
        for (size_t axis = 0; axis < shape->n_dim; axis++) {
            if (shape->dim[axis]->dim_param && text_equal(shape->dim[axis]->dim_param, name))
                return true;
        }
    }
    return false;
}

/* The first step's declaration stands for both. It must let the later step's sizes through, and
 * must not make them equal to any other of that step. */
static bool declaration_suits(const Model *later, const Value *input, const Value *first)
{
    const Onnx__Shape *own = declared_shape(later->job, input->declared);
    const Onnx__Shape *taken = declared_shape(later->job, first->declared);
    bool suits = input->type == first->type && own->n_dim == taken->n_dim;
    for (size_t axis = 0; suits && axis < own->n_dim; axis++) {
        const Onnx__Dimension *was = own->dim[axis], *is = taken->dim[axis];
        if (is->has_dim_value)
            suits = was->has_dim_value && was->dim_value == is->dim_value;
        else if (is->dim_param && !(was->dim_param && text_equal(was->dim_param, is->dim_param)))
            suits = !has_size_named(later, is->dim_param);
    }
    return suits;
}

static void take_inputs(Graph *outer, const Model *part)
{
    for (size_t i = 0; i < part->graph->inputs.count; i++) {
        const Value *input = part->graph->inputs.at[i], *taken = find_input(outer, input->name);
        if (input->initializer || text_equal(input->name, SWITCH_NAME) ||
            (taken && !declaration_suits(part, input, taken)))
            REFUSE(part->job,
                   "the decoders with and without a KV cache cannot share the input '%.200s'",
                   input->name);
        if (!taken)
            put_input(outer, input->declared)->type = input->type;
    }
}

/* A size's name may not hold for the other step. */
static Onnx__ValueInfo *with_fixed_sizes_only(Job *job, const Onnx__ValueInfo *declared)
{
    const Onnx__Shape *shape = declared_shape(job, declared);
    Onnx__ValueInfo *copy =
        declare_shaped(job, declared->name, declared->type->tensor_type->elem_type,
                       (int)shape->n_dim, NEW_ARRAY(job, const char *, shape->n_dim));
    for (size_t axis = 0; axis < shape->n_dim; axis++) {
        Onnx__Dimension *dim = copy->type->tensor_type->shape->dim[axis];
        dim->has_dim_value = shape->dim[axis]->has_dim_value;
        dim->dim_value = shape->dim[axis]->dim_value;
    }
    return copy;
}

/* For the cache of the encoder's states, which a later step does not return: it has no rows. */
static Value *empty_like(Graph *body, const Value *cache)
{
    Job *job = body->model->job;
    int64_t *dims = NEW_ARRAY(job, int64_t, MAX_RANK);
    if (rank_of(cache) < 1 || static_dim(cache, 0) >= 0 || !dtype_is_float(cache->type))
        REFUSE(job, "the decoder with a KV cache lacks the output '%.200s'", value_label(cache));
    for (int axis = 1; axis < rank_of(cache); axis++)
        dims[axis] = static_dim(cache, axis) < 0 ? 1 : static_dim(cache, axis);
    TensorType type = {cache->type, rank_of(cache), dims};
    return value_of_tensor(body->model, tensor_from_memory(&body->model->tensors, type, dims, 0));
}

static void add_branch(Node *choice, const char *name, Splice splice, const Graph *first)
{
    Job *job = splice.part->job;
    const Graph *own = splice.part->graph;
    Graph *body = splice.graph = graph_new(choice->graph->model, choice, choice->n_outputs);
    Onnx__Graph *proto = declare_graph(job, name, (size_t)choice->n_outputs);
    attr_set(choice, (Attr){.name = name, .type = ATTR_GRAPH});
    body->proto = choice->attributes[choice->n_attributes - 1]->g = proto;
    choice->bodies[choice->n_bodies++] = body;

    for (size_t i = 0; i < own->inputs.count; i++)
        splice_bind(&splice, own->inputs.at[i], find_input(choice->graph, own->inputs.at[i]->name));
    splice_nodes(&splice);
    for (int i = 0; i < choice->n_outputs; i++) {
        const Onnx__ValueInfo *declared = choice->graph->proto->output[i];
        const Value *output = find_output(own, declared->name);
        Value *result =
            output ? splice_value(&splice, output) : empty_like(body, input_of(first->exit, i));
        proto->output[i] = declare_tensor(job, "result", declared->type->tensor_type->elem_type);
        use_set(&body->exit->inputs[i], PUT(body, Identity, result));
    }
}

/* The producer, the version and the description are among the fields that the core does not read.
 */
static void take_metadata(Model *model, const Onnx__Model *from)
{
    model->proto->base = from->base;
    model->proto->metadata_props = from->metadata_props;
    model->proto->n_metadata_props = from->n_metadata_props;
    stamp_remove(model);
}

Model *steps_merge(const Model *first, const Model *later)
{
    Job *job = first->job;
    int n_outputs = first->graph->exit->n_inputs;
    Model *model = splice_new_model((const Model *[]){first, later}, 2,
                                    declare_graph(job, "merged", (size_t)n_outputs));
    Graph *outer = model->graph;
    Map weights = {0};
    for (size_t i = 0; i < later->graph->proto->n_output; i++) {
        if (!find_output(first->graph, later->graph->proto->output[i]->name))
            REFUSE(job, "the decoder without a KV cache lacks an output of the one with it");
    }
    take_metadata(model, first->proto);
    take_inputs(outer, first);
    take_inputs(outer, later);

    Node *choice = node_new(outer, OP_If, 1, n_outputs);
    choice->bodies = NEW_ARRAY(job, Graph *, 2);
    use_set(&choice->inputs[0],
            put_input(outer, declare_shaped(job, SWITCH_NAME, DT_BOOL, 1, (const char *[]){NULL})));
    for (int i = 0; i < n_outputs; i++) {
        outer->proto->output[i] = with_fixed_sizes_only(job, first->graph->proto->output[i]);
        use_set(&outer->exit->inputs[i], node_add_output(choice, i, outer->proto->output[i]->name));
    }
    /* The first step's weights come first, and so keep their names. */
    add_branch(choice, "else_branch", (Splice){first, .weights = &weights}, first->graph);
    add_branch(choice, "then_branch", (Splice){later, .weights = &weights}, first->graph);
    node_place(choice, outer->exit);
    return model;
}
