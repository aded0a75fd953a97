#include "target/stamp.h"

#include "facts/sym.h"
#include "ir/attribute.h"
#include "target/needs.h"

#define METADATA_KEY "min_runtime"
#define FIRST_IR_WITH_FUNCTIONS 8

static bool is_stamp(const Onnx__Property *property)
{
    return property->key.len == strlen(METADATA_KEY) &&
           memcmp(property->key.data, METADATA_KEY, property->key.len) == 0;
}

static Release stamped_release(const Model *model)
{
    for (size_t i = 0; i < model->proto->n_metadata_props; i++) {
        const Onnx__Property *property = model->proto->metadata_props[i];
        ReleaseName name = {""};
        if (!is_stamp(property) || !property->value.len || property->value.len >= sizeof name.text)
            continue;
        memcpy(name.text, property->value.data, property->value.len);
        if (release_parse(name.text) >= OLDEST_RELEASE)
            return release_parse(name.text);
    }
    return ANY_RELEASE;
}

static Release newest_need(const Graph *graph, Release stamped, Release promised)
{
    Release newest = OLDEST_RELEASE;
    FOR_NODES (node, graph) {
        Release since = node_need_within(node, node->proto ? stamped : promised).since;
        newest = MAX(newest, since);
        for (int i = 0; i < node->n_bodies; i++) {
            symbols_enter(graph->model->symbols, node->bodies[i]);
            since = newest_need(node->bodies[i], stamped, promised);
            newest = MAX(newest, since);
            symbols_leave(graph->model->symbols);
        }
    }
    return newest;
}

Release min_runtime_of(const Model *model, Release promised)
{
    Release loads = release_that_loads(model->opset, model->proto->ir_version);
    Release runs =
        model->graph ? newest_need(model->graph, stamped_release(model), promised) : OLDEST_RELEASE;
    return MAX(loads, runs);
}

static ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* The list is made anew, with room for one more. */
void stamp_remove(Model *model)
{
    Onnx__Model *proto = model->proto;
    Onnx__Property **kept = NEW_ARRAY(model->job, Onnx__Property *, proto->n_metadata_props + 1);
    size_t n_kept = 0;
    for (size_t i = 0; i < proto->n_metadata_props; i++) {
        if (!is_stamp(proto->metadata_props[i]))
            kept[n_kept++] = proto->metadata_props[i];
    }
    proto->metadata_props = kept;
    proto->n_metadata_props = n_kept;
}

static void set_stamp(Model *model, const char *value)
{
    Onnx__Property *property = NEW(model->job, Onnx__Property);
    onnx__property__init(property);
    property->has_key = property->has_value = true;
    property->key = bytes_of(METADATA_KEY);
    property->value = bytes_of(value);
    stamp_remove(model);
    model->proto->metadata_props[model->proto->n_metadata_props++] = property;
}

static Onnx__Opset *new_import(Job *job, const char *domain, int64_t version)
{
    Onnx__Opset *import = NEW(job, Onnx__Opset);
    onnx__opset__init(import);
    import->domain = (char *)domain;
    import->has_version = true;
    import->version = version;
    return import;
}

/* ONNX Runtime refuses a model if any of its functions imports an opset that it does not know. A
 * function that nothing calls costs the other releases nothing. */
static Onnx__Function *add_guard(Model *model, Onnx__Opset *import)
{
    Job *job = model->job;
    Onnx__Function *guard = NEW(job, Onnx__Function);
    onnx__function__init(guard);
    guard->domain = "onnxfuse";
    guard->name = "RefuseOlderRuntimes";
    guard->n_opset_import = 1;
    guard->opset_import = CLONE(job, &import);

    model->proto->n_functions = 1;
    model->proto->functions = CLONE(job, &guard);
    model->proto->ir_version = MAX(model->proto->ir_version, FIRST_IR_WITH_FUNCTIONS);
    return guard;
}

/* 1.22 brought no opset, but a ninth input of MultiHeadAttention. */
static void add_guard_for_1_22(Model *model)
{
    static char *inputs[] = {"x", "x", "x", "", "", "", "", "", "length"}, *outputs[] = {"y"};
    Job *job = model->job;
    Onnx__Attribute *heads = NEW(job, Onnx__Attribute);
    onnx__attribute__init(heads);
    heads->name = "num_heads";
    heads->has_type = heads->has_i = true;
    heads->type = ATTR_INT;
    heads->i = 1;

    Onnx__Node *node = NEW(job, Onnx__Node);
    onnx__node__init(node);
    node->op_type = (char *)op_table[OP_MultiHeadAttention].type;
    node->domain = CONTRIB_DOMAIN;
    node->n_input = COUNT_OF(inputs);
    node->input = inputs;
    node->n_output = node->n_attribute = 1;
    node->output = outputs;
    node->attribute = CLONE(job, &heads);

    Onnx__Function *guard = add_guard(model, new_import(job, CONTRIB_DOMAIN, 1));
    guard->n_input = 2;
    guard->input = job_copy(job, (char *[]){"x", "length"}, guard->n_input, sizeof(char *));
    guard->n_output = guard->n_node = 1;
    guard->output = outputs;
    guard->node = CLONE(job, &node);
}

void stamp_min_runtime(Model *model, Release release)
{
    int64_t opset = newest_opset_of(release);
    Release loads = release_that_loads(model->opset, model->proto->ir_version);
    Release by_opset = release_that_loads(opset, 0);
    set_stamp(model, job_format(model->job, "%s", release_name(release).text));
    if (release >= RELEASE(1, 22, 0) && MAX(by_opset, loads) < RELEASE(1, 22, 0))
        add_guard_for_1_22(model);
    else if (by_opset > loads)
        add_guard(model, new_import(model->job, "", opset));
}
