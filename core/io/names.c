#include "io/names.h"

#include "base/text.h"

typedef struct {
    Job *job;
    Map owners;        /* value name to Value */
    Map listed;        /* the values in `unnamed` */
    ValueList unnamed; /* named last, so that a made-up name never displaces a real one */
    size_t serial;
} Namer;

static bool take(Namer *namer, Value *value, const char *name)
{
    void **owner = map_text_slot(namer->job, &namer->owners, name);
    if (*owner && *owner != value)
        return false;
    *owner = value;
    value->name = name;
    return true;
}

static void name_value(Namer *namer, Value *value)
{
    if (!value || (value->name && *value->name && take(namer, value, value->name)))
        return;
    void **listed = map_pointer_slot(namer->job, &namer->listed, value);
    if (!*listed)
        PUSH(namer->job, &namer->unnamed, value);
    *listed = value;
}

static Value *through_identity(Graph *graph, Value *value)
{
    Node *identity = node_new(graph, OP_Identity, 1, 1);
    use_set(&identity->inputs[0], value);
    node_place(identity, graph->exit);
    return node_add_output(identity, 0, NULL);
}

static void name_outputs(Namer *namer, Graph *graph)
{
    Node *exit = graph->exit;
    Map named = {0};
    for (int i = 0; i < exit->n_inputs; i++) {
        Value *value = exit->inputs[i].value;
        const char *name = graph->proto->output[i]->name;
        Value *owner = graph->owner ? NULL : map_text_get(&namer->owners, name);
        bool own = value->tensor ? !graph->owner : value->producer && value->graph == graph;
        if (owner) /* an input that is an output too, or an output that is listed twice */
            value = owner;
        else if (!own || map_pointer_get(&named, value))
            value = through_identity(graph, value);
        *map_pointer_slot(namer->job, &named, value) = value;
        use_set(&exit->inputs[i], value);
        value->name = name;
        name_value(namer, value);
    }
}

static void name_node(Namer *namer, Map *taken, Node *node)
{
    const char *wish = node->name;
    if (!wish || !*wish)
        return;
    while (map_text_get(taken, node->name))
        node->name = job_format(namer->job, "%s_%zu", wish, ++namer->serial);
    *map_text_slot(namer->job, taken, node->name) = node;
}

static void name_graph(Namer *namer, Graph *graph)
{
    Map node_names = {0};
    for (size_t i = 0; i < graph->inputs.count; i++)
        name_value(namer, graph->inputs.at[i]);
    for (size_t i = 0; i < graph->opaque.count; i++)
        name_value(namer, graph->opaque.at[i]);
    name_outputs(namer, graph);
    FOR_NODES (node, graph) {
        job_tick(namer->job);
        name_node(namer, &node_names, node);
        for (int i = 0; i < node->n_inputs; i++) {
            if (input_of(node, i) && input_of(node, i)->tensor)
                name_value(namer, input_of(node, i));
        }
        for (int i = 0; i < node->n_outputs; i++)
            name_value(namer, node->outputs[i]);
        for (int i = 0; i < node->n_bodies; i++)
            name_graph(namer, node->bodies[i]);
    }
}

void names_assign(Model *model)
{
    Namer namer = {.job = model->job};
    name_graph(&namer, model->graph);
    for (size_t i = 0; i < namer.unnamed.count; i++) {
        Value *value = namer.unnamed.at[i];
        const char *stem = value->name && *value->name ? value->name : "fused";
        while (!take(&namer, value, job_format(model->job, "%s_%zu", stem, ++namer.serial))) {
        }
    }
}
