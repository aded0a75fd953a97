#include "generator/splice.h"

#include "generator/build.h"
#include "generator/generator.h"
#include "io/functions.h"
#include "io/io.h"

#define COMPARED_BYTES ((size_t)16 << 10) /* at a time */

static Job *job_of(const Splice *splice)
{
    return splice->part->job;
}

static bool are_equal(const Tensor *a, const Tensor *b)
{
    _Alignas(max_align_t) uint8_t bytes[2][COMPARED_BYTES];
    if (a->type != b->type || a->rank != b->rank || a->bytes != b->bytes ||
        (a->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) != 0))
        return false;
    for (uint64_t done = 0; done < a->bytes; done += COMPARED_BYTES) {
        size_t size = MIN(a->bytes - done, COMPARED_BYTES);
        job_tick(a->pool->job);
        tensor_read(a, done, size, bytes[0]);
        tensor_read(b, done, size, bytes[1]);
        if (memcmp(bytes[0], bytes[1], size) != 0)
            return false;
    }
    return true;
}

/* The steps of a decoder have the same weights, each in its own file. */
static const Tensor *adopt_tensor(const Splice *splice, const Tensor *tensor)
{
    TensorPool *pool = &splice->graph->model->tensors;
    const Recipe *recipe = &tensor->recipe;
    if (recipe->kind != RECIPE_FILE)
        return tensor_from_memory(pool, tensor_type(tensor), tensor_bytes(tensor), tensor->bytes);
    uint64_t sample = tensor_sample(tensor);
    void **known = map_slot(pool->job, splice->weights, &sample, sizeof sample);
    if (*known && are_equal(*known, tensor))
        return *known;
    return *known = (void *)tensor_from_file(pool, tensor_type(tensor), recipe->source,
                                             recipe->offset, tensor->bytes);
}

void splice_bind(Splice *splice, const Value *input, Value *given)
{
    *map_pointer_slot(job_of(splice), &splice->copies, input) = given;
}

/* ONNX Runtime fails to load a body whose DequantizeLinear reads weights of an enclosing graph. */
static bool needs_own_copy(const Value *constant)
{
    FOR_USES (use, constant) {
        if (use->user->op == OP_DequantizeLinear)
            return true;
    }
    return false;
}

Value *splice_value(Splice *splice, const Value *value)
{
    Value *copy = value ? map_pointer_get(&splice->copies, value) : NULL;
    if (copy || !value)
        return copy;
    const Tensor *tensor = value->tensor;
    if (!tensor && value->initializer && value->initializer->has_handle)
        tensor = splice->part->tensors.all.at[value->initializer->handle];
    if (!tensor)
        REFUSE(job_of(splice), "the constant '%.200s' is sparse, or holds strings",
               value_label(value));
    tensor = adopt_tensor(splice, tensor);
    copy = needs_own_copy(value) ? CLONE(job_of(splice), &(Value){.tensor = tensor})
                                 : value_of_tensor(splice->graph->model, tensor);
    copy->name = copy->name ? copy->name : value->name;
    splice_bind(splice, value, copy);
    return copy;
}

/* A name such as "batch" stands for another size in each part, and the runtime would trust it. */
static Onnx__ValueInfo *without_shape(Job *job, const Onnx__ValueInfo *declared)
{
    Onnx__ValueInfo *copy = declared ? CLONE(job, declared) : NULL;
    if (copy && copy->type && copy->type->tensor_type) {
        copy->type = CLONE(job, copy->type);
        copy->type->tensor_type = CLONE(job, copy->type->tensor_type);
        copy->type->tensor_type->shape = NULL;
    }
    return copy;
}

static void copy_attributes(const Splice *splice, const Node *node, Node *copy)
{
    Job *job = job_of(splice);
    copy->n_attributes = node->n_attributes;
    copy->attributes = NEW_ARRAY(job, Onnx__Attribute *, node->n_attributes);
    for (int i = 0; i < node->n_attributes; i++) {
        Onnx__Attribute *attribute = copy->attributes[i] = CLONE(job, node->attributes[i]);
        if (attribute->n_tensors || attribute->sparse_tensor || attribute->n_sparse_tensors)
            REFUSE(job, "the node '%.200s' holds sparse tensors, or a list of tensors",
                   node_label(node));
        if (!attribute->t || !attribute->t->has_handle)
            continue;
        attribute->t = CLONE(job, attribute->t);
        attribute->t->handle =
            adopt_tensor(splice, splice->part->tensors.all.at[attribute->t->handle])->handle;
    }
}

static void copy_nodes(Splice *splice, const Graph *graph, Graph *into);

static Graph *copy_body(Splice *splice, const Graph *body, Node *owner)
{
    Job *job = job_of(splice);
    Graph *copy = graph_new(owner->graph->model, owner, body->exit->n_inputs);
    Onnx__Graph *proto = CLONE(job, body->proto);
    copy->proto = proto;
    proto->n_sparse_initializer = 0;
    proto->output = NEW_ARRAY(job, Onnx__ValueInfo *, proto->n_output);
    for (size_t i = 0; i < body->inputs.count; i++) {
        Value *input = value_new(copy, body->inputs.at[i]->name);
        input->declared = without_shape(job, body->inputs.at[i]->declared);
        PUSH(job, &copy->inputs, input);
        splice_bind(splice, body->inputs.at[i], input);
    }
    copy_nodes(splice, body, copy);
    for (int i = 0; i < body->exit->n_inputs; i++) {
        proto->output[i] = without_shape(job, body->proto->output[i]);
        use_set(&copy->exit->inputs[i], splice_value(splice, input_of(body->exit, i)));
    }
    return copy;
}

static void copy_node(Splice *splice, const Node *node, Graph *into)
{
    Job *job = job_of(splice);
    Node *copy = node_new(into, node->op, node->n_inputs, node->n_outputs);
    copy->proto = node->proto;
    copy->name = node->name;
    copy_attributes(splice, node, copy);
    for (int i = 0; i < node->n_inputs; i++)
        use_set(&copy->inputs[i], splice_value(splice, input_of(node, i)));
    copy->n_bodies = node->n_bodies;
    copy->bodies = NEW_ARRAY(job, Graph *, node->n_bodies);
    for (int i = 0; i < node->n_bodies; i++)
        copy->bodies[i] = copy_body(splice, node->bodies[i], copy);
    for (int i = 0; i < node->n_outputs; i++) {
        if (!node->outputs[i])
            continue;
        Value *output = node_add_output(copy, i, node->outputs[i]->name);
        output->declared = without_shape(job, node->outputs[i]->declared);
        splice_bind(splice, node->outputs[i], output);
    }
    node_place(copy, into->exit);
}

static void copy_nodes(Splice *splice, const Graph *graph, Graph *into)
{
    FOR_NODES (node, graph) {
        job_tick(job_of(splice));
        copy_node(splice, node, into);
    }
}

void splice_nodes(Splice *splice)
{
    copy_nodes(splice, splice->part->graph, splice->graph);
}

static void take_over_part(Model *model, Source *all_files, const Model *part)
{
    const Onnx__Model *proto = part->proto;
    if (part->opset != model->opset || part->opset < OLDEST_GENERATOR_OPSET)
        REFUSE(model->job, "all models need the same opset, from %d on; try opset=%lld",
               OLDEST_GENERATOR_OPSET,
               (long long)MAX(MAX(part->opset, model->opset), OLDEST_GENERATOR_OPSET));
    for (size_t i = 0; i < proto->n_opset_import; i++)
        model_import_opset(model, proto->opset_import[i]->domain, proto->opset_import[i]->version);
    model->proto->ir_version = MAX(model->proto->ir_version, proto->ir_version);
    all_files->size += part->file->size;
    for (size_t i = 0; i < part->data_files.count; i++)
        PUSH(model->job, &model->data_files, part->data_files.at[i]);
}

/* The writer bounds a model by the files that it came from, which here are those of all parts. */
Model *splice_new_model(const Model *const parts[], size_t n_parts, Onnx__Graph *proto)
{
    const Model *last = parts[n_parts - 1];
    Job *job = last->job;
    Model *model = NEW(job, Model);
    Source *all_files = NEW(job, Source);
    model->job = model->tensors.job = job;
    model->file = all_files;
    model->opset = last->opset;
    onnx__model__init(model->proto = NEW(job, Onnx__Model));
    model->proto->has_ir_version = true;
    for (size_t i = 0; i < n_parts; i++) {
        if (parts[i])
            take_over_part(model, all_files, parts[i]);
    }
    model->graph = graph_new(model, NULL, (int)proto->n_output);
    model->graph->proto = model->proto->graph = proto;
    return model;
}
