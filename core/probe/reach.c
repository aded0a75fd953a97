/* Which branches a run takes, and what lies in those that no run took. A probe is the model cut
 * down to the conditions of its Ifs, so it costs little to run. A Loop's body counts as a branch
 * where it may be skipped, or holds one; a Scan's where it holds one. */
#include "base/text.h"
#include "facts/facts.h"
#include "io/io.h"
#include "probe/outlets.h"
#include "probing.h"
#include "request/options.h"

enum { MOST_BRANCHES = 1024, FEWEST_WEIGHTS = 16, MAX_DISTANCE = 16 };
enum { UNBATCHED_SCAN = 9 }; /* the opset from which a Scan has no batch axis */
enum { AXES_AS_INPUT = 13 }; /* the opset from which ReduceSum takes them so */

typedef VEC(Graph *) Branches;

/* One that only moves elements or works out sizes is not worth the asking. */
static bool computes(const Graph *graph)
{
    FOR_NODES (node, graph) {
        const Value *output = output_of(node, 0);
        job_tick(graph->model->job);
        for (int i = 0; i < node->n_bodies; i++) {
            if (computes(node->bodies[i]))
                return true;
        }
        if (!node->n_bodies && output && !output->n_contents && node->op != OP_Shape &&
            (!op_has(node->op, MOVES) || node->op == OP_Gather) && node->op != OP_Cast &&
            node->op != OP_ConstantOfShape)
            return true;
    }
    return false;
}

static bool holds_branch(const Graph *graph);

/* Whether one more output of its body would come out as a row for each turn. */
static bool stacks_plainly(const Node *scan)
{
    return scan->n_bodies == 1 && scan->bodies[0]->exit->n_inputs == scan->n_outputs &&
           scan->graph->model->opset >= UNBATCHED_SCAN && !attr_find(scan, "scan_output_axes") &&
           !attr_find(scan, "scan_output_directions");
}

/* To ask about a Loop is to run it, so one that surely runs and has no branch is left out. */
static bool has_branches(const Node *node)
{
    if (node->op == OP_Scan)
        return stacks_plainly(node) && holds_branch(node->bodies[0]);
    if (node->op != OP_Loop || node->n_bodies != 1 ||
        node->bodies[0]->exit->n_inputs != node->n_outputs + 1)
        return node->op == OP_If;
    const Value *starts = input_of(node, 1);
    return (starts && !starts->tensor) || holds_branch(node->bodies[0]);
}

static bool holds_branch(const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(graph->model->job);
        if (has_branches(node))
            return true;
    }
    return false;
}

static bool is_ruled_out(const Graph *branch)
{
    const Graph *taken = branch->owner->op == OP_If ? taken_branch(branch->owner) : NULL;
    return taken && taken != branch;
}

/* Each comes before those inside it. */
static void list_branches(const Graph *graph, Branches *branches)
{
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_bodies && has_branches(node); i++) {
            if (branches->count == MOST_BRANCHES || is_ruled_out(node->bodies[i]) ||
                !computes(node->bodies[i]))
                continue;
            PUSH(graph->model->job, branches, node->bodies[i]);
            list_branches(node->bodies[i], branches);
        }
    }
}

static Model *load_branches(Job *job, const char *path, Branches *branches)
{
    Model *model = model_load(job, path);
    if (model_obstacle(model))
        return model;
    for (const Pin *pin = job->request.options ? job->request.options->pins : NULL; pin;
         pin = pin->next)
        facts_pin(model, pin->name, pin->size);
    model_import(model);
    if (model->n_nodes_of[OP_If] || model->n_nodes_of[OP_Loop]) {
        graph_prune(model->graph);
        facts_rebuild(model);
        list_branches(model->graph, branches);
    }
    return model;
}

/* A Loop gives a row for each turn. With no turn, it may give any empty shape. */
static Value *sum_of_turns(Node *successor, Value *rows, size_t width)
{
    Model *model = successor->graph->model;
    const Tensor *sizes = tensor_from_numbers(
        &model->tensors, (TensorType){DT_INT64, 1, &(int64_t){2}}, (Number[]){-1, (Number)width});
    const Tensor *zeros = tensor_from_numbers(
        &model->tensors, (TensorType){DT_FLOAT, 2, (int64_t[]){1, (int64_t)width}},
        NEW_ARRAY(model->job, Number, width));
    Value *table = INSERT(successor, OP_Reshape, rows, facts_constant(model, sizes));
    Value *padded = INSERT(successor, OP_Concat, table, facts_constant(model, zeros));
    attr_set(padded->producer, INT_ATTR("axis", 0));
    bool takes_axes = model->opset >= AXES_AS_INPUT;
    const Tensor *first = tensor_from_numbers(
        &model->tensors, (TensorType){DT_INT64, 1, &(int64_t){1}}, (Number[]){0});
    Value *totals = node_insert(successor, OP_ReduceSum,
                                (Value *[]){padded, facts_constant(model, first)}, 1 + takes_axes);
    static const int64_t axes[] = {0};
    attr_set(totals->producer, INT_ATTR("keepdims", 0));
    if (!takes_axes)
        attr_set(totals->producer, INTS_ATTR("axes", 1, axes));
    return totals;
}

/* Adds an output with a 1 for this graph, if it is listed, and for each branch taken inside it. */
static void add_flags(Graph *graph, const Branches *branches, size_t *serial)
{
    Model *model = graph->model;
    Number *own = NEW_ARRAY(model->job, Number, branches->count);
    TensorType type = {DT_FLOAT, 1, &(int64_t){(int64_t)branches->count}};
    ValueList terms = {0};
    for (size_t i = 0; i < branches->count; i++)
        own[i] = branches->at[i] == graph;
    PUSH(model->job, &terms,
         facts_constant(model, tensor_from_numbers(&model->tensors, type, own)));
    FOR_NODES (node, graph) {
        bool is_listed = false;
        for (size_t i = 0; node->n_bodies && i < branches->count; i++)
            is_listed |= branches->at[i]->owner == node;
        if (!is_listed)
            continue;
        for (int i = 0; i < node->n_bodies; i++)
            add_flags(node->bodies[i], branches, serial);
        node_widen(node, 1);
        Value *flags = node_add_output(node, node->n_outputs++, NULL);
        PUSH(model->job, &terms,
             node->op == OP_If ? flags : sum_of_turns(graph->exit, flags, branches->count));
    }
    Value *sum = node_insert(graph->exit, OP_Sum, terms.at, terms.count);
    const char *name = job_format(model->job, "reached:%zu", (*serial)++);
    graph_add_outputs(graph, &sum, &name, 1);
}

static void drop_output(Graph *graph, int index)
{
    Node *exit = graph->exit;
    Onnx__Graph *proto = (Onnx__Graph *)graph->proto; /* this job's own */
    for (int i = index; i + 1 < exit->n_inputs; i++) {
        job_tick(graph->model->job);
        use_set(&exit->inputs[i], exit->inputs[i + 1].value);
        proto->output[i] = proto->output[i + 1];
    }
    use_set(&exit->inputs[--exit->n_inputs], NULL);
    proto->n_output--;
}

static void drop_unread_outputs(Node *node)
{
    for (int i = 0; i < node->n_bodies; i++) {
        if (node->bodies[i]->exit->n_inputs != node->n_outputs)
            return;
    }
    for (int index = node->n_outputs; index-- && node->n_outputs > 1;) {
        if (node->outputs[index] && node->outputs[index]->uses)
            continue;
        for (int i = 0; i < node->n_bodies; i++)
            drop_output(node->bodies[i], index);
        memmove(node->outputs + index, node->outputs + index + 1,
                (size_t)(--node->n_outputs - index) * sizeof *node->outputs);
    }
}

/* As graph_prune, but an If also loses the outputs that nothing reads. */
static void cut_down(Graph *graph)
{
    for (Node *kept = graph->exit; kept->previous;) {
        Node *node = kept->previous;
        node_prune(node);
        if (node->removed)
            continue;
        if (node->op == OP_If)
            drop_unread_outputs(node);
        for (int i = 0; i < node->n_bodies; i++)
            cut_down(node->bodies[i]);
        kept = node;
    }
}

static void write_probe(Job *job, void *context)
{
    Branches branches = {0};
    Model *model = load_branches(job, job->request.input, &branches);
    *(size_t *)context = branches.count;
    if (!branches.count)
        return;
    add_flags(model->graph, &branches, &(size_t){0});
    for (int i = model->graph->exit->n_inputs - 1; i--;)
        drop_output(model->graph, i);
    cut_down(model->graph);
    model_export(model);
    Written written = model_write(model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_write_probe(const OnnxfuseJob *job, size_t *count, OnnxfuseError *error)
{
    return job_run(job, error, write_probe, count);
}

static uint64_t hash_tensor(const Tensor *tensor, uint64_t hash)
{
    const size_t tile = 1 << 16;
    hash = hash_bytes(hash + (uint64_t)tensor->type, tensor->dims,
                      (size_t)tensor->rank * sizeof *tensor->dims);
    for (uint64_t at = 0; at < tensor->bytes; at += tile) {
        size_t size = (size_t)MIN(tile, tensor->bytes - at);
        job_tick(tensor->pool->job);
        hash = hash_bytes(hash, tensor_peek(tensor, at, size), size);
    }
    return hash;
}

static uint64_t hash_attribute(const Node *node, const Onnx__Attribute *attribute, uint64_t hash)
{
    const Tensor *tensor = attr_tensor(node, text_or_empty(attribute->name));
    hash = hash_bytes(hash + (uint64_t)attribute->i, &attribute->f, sizeof attribute->f);
    hash = hash_bytes(hash, attribute->s.data, attribute->s.len);
    hash = hash_bytes(hash, attribute->ints, attribute->n_ints * sizeof *attribute->ints);
    hash = hash_bytes(hash, attribute->floats, attribute->n_floats * sizeof *attribute->floats);
    return tensor ? hash_tensor(tensor, hash) : hash;
}

static uint64_t hash_text(const char *text, uint64_t hash)
{
    return hash_bytes(hash, text, strlen(text_or_empty(text)));
}

static bool is_read_only_in(const Value *value, const Graph *branch)
{
    FOR_USES (use, value) {
        job_tick(branch->model->job);
        if (!node_within(use->user, branch))
            return false;
    }
    return true;
}

static uint64_t hash_node(const Graph *top, const Node *node, int distance);

/* An outer node that only the branch reads is as untried as the branch. The others have shown in
 * some output, and may have been rewritten. */
static uint64_t hash_input(const Graph *top, const Value *input, int distance)
{
    Node *maker = input->producer;
    if (input->tensor)
        return hash_tensor(input->tensor, 0);
    if (!maker)
        return input->graph->owner ? 1 : hash_text(input->name, 0);
    if (node_within(maker, top))
        return maker->visit;
    bool is_untried = distance ? input->n_uses == 1 : is_read_only_in(input, top);
    return is_untried && distance < MAX_DISTANCE && !maker->n_bodies
               ? hash_node(top, maker, distance + 1)
               : 1;
}

static uint64_t hash_body(const Graph *top, const Graph *graph);

static uint64_t hash_node(const Graph *top, const Node *node, int distance)
{
    uint64_t hash = hash_text(node_type(node), 0);
    job_tick(top->model->job);
    for (int i = 0; i < node->n_attributes; i++)
        hash = hash_attribute(node, node->attributes[i], hash);
    for (int i = 0; i < node->n_inputs; i++) {
        uint64_t source = input_of(node, i) ? hash_input(top, input_of(node, i), distance) : 0;
        hash = hash_bytes(hash, &source, sizeof source);
    }
    for (int i = 0; i < node->n_bodies; i++)
        hash = hash * 31 + hash_body(top, node->bodies[i]);
    return hash;
}

/* Each node's `visit` becomes its own hash. */
static uint64_t hash_body(const Graph *top, const Graph *graph)
{
    for (Node *node = graph->first; node; node = node->next)
        node->visit = hash_node(top, node, 0);
    return graph->exit->visit;
}

static const char *side_of(const Graph *branch)
{
    return branch->owner->op != OP_If                          ? "loop"
           : branch == attr_body(branch->owner, "then_branch") ? "then"
                                                               : "else";
}

/* Of what a branch computes, whatever its inner names, and of its side. */
static uint64_t hash_branch(const Graph *branch)
{
    return hash_text(side_of(branch), hash_body(branch, branch));
}

typedef struct {
    const OnnxfuseReach *request;
    Branches branches, others;
    Map other_hashes;
} Survey;

static bool is_reached(const Survey *survey, const Graph *graph)
{
    for (size_t i = 0; i < MIN(survey->branches.count, survey->request->count); i++) {
        if (survey->branches.at[i] == graph && !survey->request->reached[i])
            return false;
    }
    return !graph->owner || is_reached(survey, graph_parent(graph));
}

static bool is_unread(const Survey *survey, const Value *weight)
{
    FOR_USES (use, weight) {
        job_tick(use->user->graph->model->job);
        if (is_reached(survey, use->user->graph))
            return false;
    }
    return true;
}

typedef VEC(const char *) Names;

static void list_weights(const Survey *survey, const Graph *graph, Map *listed, Names *names)
{
    Job *job = graph->model->job;
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_inputs; i++) {
            const Value *input = input_of(node, i);
            if (!input || !input->tensor || input->tensor->count < FEWEST_WEIGHTS ||
                map_pointer_get(listed, input) || !is_unread(survey, input))
                continue;
            *map_pointer_slot(job, listed, input) = job;
            PUSH(job, names, value_label(input));
        }
        for (int i = 0; i < node->n_bodies; i++)
            list_weights(survey, node->bodies[i], listed, names);
    }
}

static void tell_branch(const Survey *survey, const Graph *branch)
{
    uint64_t hash = hash_branch(branch);
    Names weights = {0};
    list_weights(survey, branch, &(Map){0}, &weights);
    OnnxfuseBranch told = {node_label(branch->owner), side_of(branch),
                           !map_get(&survey->other_hashes, &hash, sizeof hash), weights.at,
                           weights.count};
    survey->request->visit(survey->request->context, &told);
}

static void tell_unreached(Job *job, void *context)
{
    Survey survey = {.request = context};
    load_branches(job, job->request.input, &survey.branches);
    load_branches(job, survey.request->other, &survey.others);
    for (size_t i = 0; i < survey.others.count; i++) {
        uint64_t hash = hash_branch(survey.others.at[i]);
        *map_slot(job, &survey.other_hashes, &hash, sizeof hash) = job;
    }
    for (size_t i = 0; i < survey.branches.count; i++) {
        const Graph *branch = survey.branches.at[i];
        if (!is_reached(&survey, branch) && is_reached(&survey, graph_parent(branch)))
            tell_branch(&survey, branch);
    }
}

OnnxfuseStatus onnxfuse_tell_unreached(const OnnxfuseJob *job, const OnnxfuseReach *reach,
                                       OnnxfuseError *error)
{
    return job_run(job, error, tell_unreached, (void *)reach);
}
