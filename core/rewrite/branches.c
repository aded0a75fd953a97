#include "rewrite/branches.h"

#include "rewrite/staging.h"

enum { ATTR_GRAPH = 5 }; /* of ONNX's AttributeType */

/* The writer fills in its name, and its type is left to inference. */
static Onnx__ValueInfo *untyped(Job *job)
{
    Onnx__ValueInfo *declared = NEW(job, Onnx__ValueInfo);
    onnx__value_info__init(declared);
    return declared;
}

static Onnx__Graph *blank_graph(Job *job, const char *name, int n_outputs)
{
    Onnx__Graph *proto = NEW(job, Onnx__Graph);
    onnx__graph__init(proto);
    proto->name = (char *)name;
    proto->n_output = (size_t)n_outputs;
    proto->output = NEW_ARRAY(job, Onnx__ValueInfo *, n_outputs);
    for (int i = 0; i < n_outputs; i++)
        proto->output[i] = untyped(job);
    return proto;
}

static Graph *add_body(Job *job, Node *owner, const char *name)
{
    Graph *body = graph_new(owner->graph->model, owner, owner->n_outputs);
    attr_set(owner, (Attr){.name = name, .type = ATTR_GRAPH});
    body->proto = owner->attributes[owner->n_attributes - 1]->g =
        blank_graph(job, name, owner->n_outputs);
    owner->bodies[owner->n_bodies++] = body;
    return body;
}

/* Emitting follows the root, so the body's end stands in for that meanwhile. */
static void fill_body(Match *m, Graph *body, BranchEmitter *emitter, const void *context)
{
    Staging *staging = m->staging;
    Node *root = m->root, *cursor = staging->cursor;
    Map *outer_holders = staging->holders, holders = {0};
    Value **results = NEW_ARRAY(m->job, Value *, body->exit->n_inputs);
    m->root = staging->cursor = body->exit;
    staging->holders = &holders;
    emitter(m, context, results);
    for (int i = 0; i < body->exit->n_inputs; i++)
        use_set(&body->exit->inputs[i], results[i]);
    m->root = root;
    staging->cursor = cursor;
    staging->holders = outer_holders;
}

static void move_cursor_past_inputs(Staging *staging, const Node *reader)
{
    for (int i = 0; i < reader->n_inputs; i++) {
        const Node *producer = input_of(reader, i) ? input_of(reader, i)->producer : NULL;
        if (producer && producer->graph == staging->cursor->graph &&
            producer->position >= staging->cursor->position)
            staging->cursor = producer->next;
    }
    for (int i = 0; i < reader->n_bodies; i++) {
        FOR_NODES (inner, reader->bodies[i])
            move_cursor_past_inputs(staging, inner);
    }
}

static void place_owner(Match *m, Node *node)
{
    Staging *staging = m->staging;
    move_cursor_past_inputs(staging, node);
    node_place(node, staging->cursor);
    PUSH(m->job, &staging->emitted, node);
    if (!staging->spoiled)
        facts_update(node);
}

void emit_if(Match *m, Value *condition, Branches branches, Value *results[])
{
    Node *node = node_new(m->root->graph, OP_If, 1, branches.n_results);
    use_set(&node->inputs[0], condition);
    for (int i = 0; i < node->n_outputs; i++)
        results[i] = node_add_output(node, i, NULL);
    node->bodies = NEW_ARRAY(m->job, Graph *, 2);
    fill_body(m, add_body(m->job, node, "then_branch"), branches.if_true, branches.context);
    fill_body(m, add_body(m->job, node, "else_branch"), branches.if_false, branches.context);
    place_owner(m, node);
}

typedef struct {
    Steps steps;
    Value *const *slices;
} ScanBody;

static void emit_step(Match *m, const void *context, Value *results[])
{
    const ScanBody *body = context;
    body->steps.emitter(m, body->steps.context, body->slices, results);
}

void emit_scan(Match *m, Inputs inputs, Steps steps, Value *results[])
{
    Node *node = node_new(m->root->graph, OP_Scan, inputs.count, steps.n_results);
    for (int i = 0; i < node->n_outputs; i++)
        results[i] = node_add_output(node, i, NULL);
    attr_set(node, INT_ATTR("num_scan_inputs", inputs.count));
    node->bodies = NEW(m->job, Graph *);
    Graph *body = add_body(m->job, node, "body");
    for (int i = 0; i < inputs.count; i++) {
        Value *slice = value_new(body, NULL);
        slice->declared = untyped(m->job);
        PUSH(m->job, &body->inputs, slice);
        use_set(&node->inputs[i], inputs.at[i]);
    }
    describe_slices(node);
    fill_body(m, body, emit_step, &(ScanBody){steps, body->inputs.at});
    place_owner(m, node);
}
