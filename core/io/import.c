/* From a proto to a graph. All of a scope's names are defined before any is looked up, since nodes
 * may come in any order. */
#include "io/io.h"

#include "base/text.h"
#include "io/functions.h"
#include "io/webgpu_guard.h"

typedef struct Scope {
    const struct Scope *outer; /* NULL in a function, which sees only its arguments */
    const Functions *functions;
    const Call *call;
    Graph *graph;
    Map values;
    int depth;
} Scope;

static Graph *import_graph(const Scope *outer, Node *owner, const Onnx__Graph *proto);
static void import_nodes(Scope *scope, Onnx__Node **protos, size_t count);

static Job *job_of(const Scope *scope)
{
    return scope->functions->model->job;
}

static Scope nested_scope(const Scope *outer)
{
    if (outer->depth > MAX_GRAPH_NESTING)
        job_fail(job_of(outer), ONNXFUSE_MODEL_LIMIT,
                 "subgraphs and function calls are nested deeper than the limit of %d levels",
                 MAX_GRAPH_NESTING);
    return (Scope){outer, outer->functions, outer->call, outer->graph, .depth = outer->depth + 1};
}

/* A function's omitted argument is defined as the scope itself, to tell it from an undefined name.
 */
static Value *define(Scope *scope, const char *name, Value *value)
{
    void **slot = map_text_slot(job_of(scope), &scope->values, text_or_empty(name));
    if (*slot)
        job_fail(job_of(scope), ONNXFUSE_INVALID_MODEL, "the value '%.200s' is defined twice",
                 text_or_empty(name));
    *slot = value ? (void *)value : scope;
    return value;
}

static Value *look_up(const Scope *scope, const char *name, const char *reader)
{
    Job *job = job_of(scope);
    if (!name || !*name)
        return NULL;
    for (const Scope *in = scope; in; in = in->outer) {
        void *found = map_text_get(&in->values, name);
        if (found)
            return found == in ? NULL : found;
    }
    job_fail(
        job, ONNXFUSE_INVALID_MODEL,
        "the value '%.200s' is undefined: '%.200s' reads it, but no node, input or initializer "
        "gives it",
        name, reader);
}

static Value *constant_of(Model *model, const Tensor *tensor, const char *name)
{
    Value *value = value_of_tensor(model, tensor);
    if (!value->name)
        value->name = name;
    return value;
}

/* The tensor of a Constant node; NULL for any other node, and for strings and sparse tensors. */
static const Tensor *constant_node_tensor(Model *model, const Onnx__Node *proto)
{
    if (!text_equal(proto->op_type, "Constant") || !domain_is_standard(proto->domain) ||
        proto->n_attribute != 1 || proto->n_output != 1)
        return NULL;
    const Onnx__Attribute *value = proto->attribute[0];
    TensorPool *pool = &model->tensors;
    int64_t n_floats = (int64_t)value->n_floats, n_ints = (int64_t)value->n_ints;
    if (text_equal(value->name, "value") && value->t && value->t->has_handle)
        return pool->all.at[value->t->handle];
    if (text_equal(value->name, "value_float"))
        return tensor_from_memory(pool, (TensorType){DT_FLOAT, 0, NULL}, &value->f, sizeof(float));
    if (text_equal(value->name, "value_int"))
        return tensor_from_memory(pool, (TensorType){DT_INT64, 0, NULL}, &value->i,
                                  sizeof(int64_t));
    if (text_equal(value->name, "value_floats"))
        return tensor_from_memory(pool, (TensorType){DT_FLOAT, 1, &n_floats}, value->floats,
                                  value->n_floats * sizeof(float));
    if (text_equal(value->name, "value_ints"))
        return tensor_from_memory(pool, (TensorType){DT_INT64, 1, &n_ints}, value->ints,
                                  value->n_ints * sizeof(int64_t));
    return NULL;
}

/* A node that lacks what its operator requires is unknown, so that no rule need check for it. */
static Op checked_op(const Node *node)
{
    Op op = op_find(node->proto->domain, node->proto->op_type);
    int required = op_table[op].required_inputs;
    if (op_has(op, VARIADIC))
        required = MAX(required, node->n_inputs);
    for (int i = 0; i < required; i++) {
        if (!input_of(node, i))
            return OP_Unknown;
    }
    bool controls = op == OP_If || op == OP_Loop || op == OP_Scan;
    return output_of(node, 0) && controls == (node->n_bodies > 0) ? op : OP_Unknown;
}

static void import_bodies(const Scope *scope, Node *node)
{
    VEC(Graph *) bodies = {0};
    for (int i = 0; i < node->n_attributes; i++) {
        const Onnx__Attribute *attribute = node->attributes[i];
        for (size_t k = 0; k < attribute->n_graphs + (attribute->g != NULL); k++) {
            Graph *body = import_graph(
                scope, node, k < attribute->n_graphs ? attribute->graphs[k] : attribute->g);
            PUSH(job_of(scope), &bodies, body);
        }
    }
    node->bodies = bodies.at;
    node->n_bodies = (int)bodies.count;
}

static void append(Node *node)
{
    Model *model = node->graph->model;
    node_place(node, node->graph->exit);
    functions_check_size(model->job, model->n_nodes);
}

static void bind_output(Node *node, int index, Value *value)
{
    node->outputs[index] = value;
    if (value)
        value->producer = node;
}

static const char *proto_label(const Onnx__Node *proto)
{
    return proto->name && *proto->name ? proto->name : text_or_empty(proto->op_type);
}

static void import_node(const Scope *scope, const Onnx__Node *proto)
{
    Node *node = node_new(scope->graph, OP_Unknown, (int)proto->n_input, (int)proto->n_output);
    node->proto = proto;
    node->name = proto->name;
    node->attributes = proto->attribute;
    node->n_attributes = (int)proto->n_attribute;
    for (int i = 0; i < node->n_inputs; i++)
        use_set(&node->inputs[i], look_up(scope, proto->input[i], proto_label(proto)));
    for (int i = 0; i < node->n_outputs; i++)
        bind_output(node, i, look_up(scope, proto->output[i], ""));
    import_bodies(scope, node);
    node->op = checked_op(node);
    append(node);
}

static void inline_call(const Scope *caller, const Onnx__Function *function,
                        const Onnx__Node *proto)
{
    const char *name = text_or_empty(function->name);
    Call call = {caller->call, function, proto};
    Scope scope = nested_scope(caller);
    scope.outer = NULL;
    scope.call = &call;
    if (proto->n_input > function->n_input || proto->n_output > function->n_output)
        job_fail(job_of(caller), ONNXFUSE_INVALID_MODEL,
                 "the function '%.200s' is called with more inputs or outputs than it has", name);
    for (size_t i = 0; i < function->n_input; i++)
        define(&scope, function->input[i],
               i < proto->n_input ? look_up(caller, proto->input[i], proto_label(proto)) : NULL);
    import_nodes(&scope, function->node, function->n_node);
    for (size_t i = 0; i < proto->n_output; i++) {
        Value *result = look_up(&scope, function->output[i], name);
        Value *output = look_up(caller, proto->output[i], "");
        if (!output)
            continue;
        if (!result)
            job_fail(job_of(caller), ONNXFUSE_INVALID_MODEL,
                     "the function '%.200s' leaves an output undefined", name);
        Node *identity = node_new(scope.graph, OP_Identity, 1, 1);
        use_set(&identity->inputs[0], result);
        bind_output(identity, 0, output);
        append(identity);
    }
}

static void import_nodes(Scope *scope, Onnx__Node **protos, size_t count)
{
    Model *model = scope->functions->model;
    const Onnx__Node **pending = NEW_ARRAY(model->job, const Onnx__Node *, count);
    for (size_t i = 0; i < count; i++) {
        job_tick(model->job);
        const Onnx__Node *proto = call_resolve(model->job, scope->call, protos[i]);
        const Tensor *tensor = constant_node_tensor(model, proto);
        pending[i] = tensor ? NULL : proto;
        for (size_t k = 0; k < proto->n_output; k++) {
            const char *name = proto->output[k];
            if (*name)
                define(scope, name,
                       tensor ? constant_of(model, tensor, name) : value_new(scope->graph, name));
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!pending[i])
            continue;
        job_tick(model->job);
        const Onnx__Function *function = functions_find(scope->functions, pending[i], scope->call);
        if (function)
            inline_call(scope, function, pending[i]);
        else
            import_node(scope, pending[i]);
    }
}

/* A string or sparse initializer stands like an input that nobody feeds. */
static Value *define_opaque(Scope *scope, const char *name)
{
    Value *value = define(scope, name, value_new(scope->graph, text_or_empty(name)));
    PUSH(job_of(scope), &scope->graph->opaque, value);
    return value;
}

static void import_initializer(Scope *scope, Onnx__Tensor *proto)
{
    Model *model = scope->functions->model;
    Value *value = map_text_get(&scope->values, text_or_empty(proto->name));
    /* One that is also an input is only a default. */
    if (!value || value->initializer)
        value = proto->has_handle
                    ? define(scope, proto->name,
                             constant_of(model, model->tensors.all.at[proto->handle], proto->name))
                    : define_opaque(scope, proto->name);
    if (!value->initializer)
        value->initializer = proto;
}

static void import_inputs(Scope *scope, const Onnx__Graph *proto)
{
    Job *job = job_of(scope);
    /* Before IR 4 every initializer had to be listed as an input, and was a constant all the same.
     */
    Map listed_only = {0};
    for (size_t i = 0; scope->functions->model->proto->ir_version < 4 && i < proto->n_initializer;
         i++)
        *map_text_slot(job, &listed_only, text_or_empty(proto->initializer[i]->name)) = scope;
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = text_or_empty(proto->input[i]->name);
        if (map_text_get(&listed_only, name))
            continue;
        Value *input = define(scope, name, value_new(scope->graph, name));
        input->declared = proto->input[i];
        PUSH(job, &scope->graph->inputs, input);
    }
    for (size_t i = 0; i < proto->n_initializer; i++)
        import_initializer(scope, proto->initializer[i]);
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__Tensor *values = proto->sparse_initializer[i]->values;
        if (values && !map_text_get(&scope->values, text_or_empty(values->name)))
            define_opaque(scope, values->name)->sparse_index = i;
    }
}

static void attach_declarations(const Scope *scope, Onnx__ValueInfo **declarations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Value *value = map_text_get(&scope->values, text_or_empty(declarations[i]->name));
        if (value && value->producer)
            value->declared = declarations[i];
    }
}

static Graph *import_graph(const Scope *outer, Node *owner, const Onnx__Graph *proto)
{
    Scope scope = nested_scope(outer);
    Graph *graph = scope.graph = graph_new(outer->functions->model, owner, (int)proto->n_output);
    graph->proto = proto;
    import_inputs(&scope, proto);
    import_nodes(&scope, proto->node, proto->n_node);
    for (size_t i = 0; i < proto->n_output; i++) {
        Value *output = look_up(&scope, proto->output[i]->name, "the graph's output list");
        if (!output)
            job_fail(job_of(outer), ONNXFUSE_INVALID_MODEL, "a graph output has no name or value");
        use_set(&graph->exit->inputs[i], output);
    }
    attach_declarations(&scope, proto->value_info, proto->n_value_info);
    attach_declarations(&scope, proto->output, proto->n_output);
    return graph;
}

/* Only now does every value have its producer. */
static void sort_all(Graph *graph)
{
    graph_sort(graph);
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_bodies; i++)
            sort_all(node->bodies[i]);
    }
}

void model_import(Model *model)
{
    webgpu_guard_remove(model);
    Functions functions = functions_index(model);
    model->graph = import_graph(&(Scope){.functions = &functions}, NULL, model->proto->graph);
    sort_all(model->graph);
    if (model->opset > NEWEST_OPSET)
        model_warn(model,
                   "opset %lld is newer than %d, the newest that this release knows; its "
                   "operators were read as of that one",
                   (long long)model->opset, NEWEST_OPSET);
}
