/* Copies of two models that can be compared although the models cannot:
 *
 * - Random operators get seeds, so that both draw the same numbers.
 * - An oscillator sums a computed frequency to a phase, and with it every rounding error. The phase
 *   of a computed wave's spectrum jumps at the least one. So what goes into such an amplifier
 *   becomes an output, and the amplifier gets fixed numbers in its place. */
#include "base/text.h"
#include "facts/facts.h"
#include "io/io.h"
#include "probe/outlets.h"
#include "probing.h"

#define MAX_DISTANCE 12 /* from an amplifier to the end of its pattern */

typedef struct {
    const char *input; /* for the output's name */
    Op op, ends[2];
    double mean, swing; /* of the fixed numbers */
} Amplifier;

static const Amplifier amplifiers[] = {
    {"frequency", OP_CumSum, {OP_Sin, OP_Cos}, .mean = 0.0123, .swing = 0.004},
    {"wave", OP_STFT, {OP_Atan, OP_Atan}, .mean = 0, .swing = 0.1},
};

typedef struct {
    const char *const *models;
    size_t which;
    OnnxfuseSteadying *done;
} Request;

typedef struct {
    Model *model;
    NodeList draws, sites[COUNT_OF(amplifiers)];
    size_t n_sites;
} Unsteady;

static bool is_training(const Node *dropout)
{
    const Value *training = input_of(dropout, DROPOUT_TRAINING);
    return training &&
           !(training->tensor && training->tensor->count == 1 &&
             training->tensor->type == DT_BOOL && tensor_number(training->tensor, 0) == 0);
}

static bool takes_seed(const Node *node)
{
    return op_has(node->op, MAY_BE_RANDOM) && node->op != OP_Unknown &&
           (node->op != OP_Dropout || is_training(node));
}

static void list_draws(const Graph *graph, NodeList *draws)
{
    FOR_NODES (node, graph) {
        job_tick(graph->model->job);
        if (takes_seed(node))
            PUSH(graph->model->job, draws, node);
        for (int i = 0; i < node->n_bodies; i++)
            list_draws(node->bodies[i], draws);
    }
}

static bool reaches_end(const Amplifier *kind, const Value *value, int distance, uint64_t mark)
{
    FOR_USES (use, value) {
        Node *user = use->user;
        bool hands_on = op_has(user->op, ELEMENTWISE | MOVES) || user->op == OP_Resize;
        job_tick(user->graph->model->job);
        if (user->op == kind->ends[0] || user->op == kind->ends[1])
            return true;
        if (!hands_on || user->visit == mark || distance == MAX_DISTANCE || !output_of(user, 0) ||
            !dtype_is_float(user->outputs[0]->type))
            continue;
        user->visit = mark;
        if (reaches_end(kind, user->outputs[0], distance + 1, mark))
            return true;
    }
    return false;
}

static void list_if_amplifier(Unsteady *found, Node *node)
{
    for (size_t i = 0; i < COUNT_OF(amplifiers); i++) {
        if (node->op != amplifiers[i].op || !output_of(node, 0) ||
            !reaches_end(&amplifiers[i], node->outputs[0], 0, model_new_visit(found->model)))
            continue;
        PUSH(found->model->job, &found->sites[i], node);
        found->n_sites++;
    }
}

/* The positions that a mask sums to go through a sine too, but no weights compute those. */
static void list_amplifiers(Unsteady *found)
{
    Model *model = found->model;
    Map computed = {0};
    FOR_NODES (node, model->graph) {
        bool is_computed = op_has(node->op, MULTIPLIES);
        for (int i = 0; node->op != OP_Shape && i < node->n_inputs; i++)
            is_computed |= input_of(node, i) && dtype_is_float(input_of(node, i)->type) &&
                           map_pointer_get(&computed, input_of(node, i)->producer);
        if (!is_computed)
            continue;
        *map_pointer_slot(model->job, &computed, node) = node;
        list_if_amplifier(found, node);
    }
}

static Unsteady load(Job *job, const char *path)
{
    Unsteady found = {.model = model_load(job, path)};
    if (model_obstacle(found.model))
        return found;
    model_import(found.model);
    list_draws(found.model->graph, &found.draws);
    if (found.draws.count || found.model->n_nodes_of[OP_CumSum] ||
        found.model->n_nodes_of[OP_STFT]) {
        facts_rebuild(found.model);
        list_amplifiers(&found);
    }
    return found;
}

/* Its place among the original's, which may have more or another order. That is told by its name
 * where exactly one has it, and else by how many of its operator have come before. */
static size_t place_of(const NodeList *draws, size_t index, const NodeList *originals)
{
    const Node *draw = draws->at[index];
    size_t earlier = 0, alike = 0, named = 0, by_name = 0, by_count = originals->count + index;
    for (size_t i = 0; i < index; i++) {
        job_tick(draw->graph->model->job);
        earlier += draws->at[i]->op == draw->op;
    }
    for (size_t i = 0; i < originals->count; i++) {
        job_tick(draw->graph->model->job);
        if (originals->at[i]->op != draw->op)
            continue;
        by_count = alike++ == earlier ? i : by_count;
        if (text_equal(node_label(originals->at[i]), node_label(draw))) {
            by_name = i;
            named++;
        }
    }
    return named == 1 ? by_name : by_count;
}

static void seed(const NodeList *draws, const NodeList *originals)
{
    const size_t spacing = 7919; /* neighbouring seeds would give related numbers */
    for (size_t i = 0; i < draws->count; i++) {
        Node *draw = draws->at[i];
        int64_t number = (int64_t)(spacing * (1 + place_of(draws, i, originals)));
        if (!attr_find(draw, "seed"))
            attr_set(draw, draw->op == OP_Dropout ? INT_ATTR("seed", number)
                                                  : FLOAT_ATTR("seed", number));
    }
}

static Value *scalar(Model *model, DType type, Number number)
{
    return facts_constant(
        model, tensor_from_numbers(&model->tensors, (TensorType){.type = type}, &number));
}

static Value *cast(Node *successor, Value *value, DType type)
{
    Value *result = INSERT(successor, OP_Cast, value);
    attr_set(result->producer, INT_ATTR("to", type));
    return result;
}

/* Each element has its own, or channels that the result mixes up would all sound alike. */
static Value *fixed_numbers(const Amplifier *kind, Node *site, Value *like)
{
    Model *model = site->graph->model;
    Value *count = INSERT(site, OP_Size, like);
    Value *places = cast(
        site, INSERT(site, OP_Range, scalar(model, DT_INT64, 0), count, scalar(model, DT_INT64, 1)),
        DT_FLOAT);
    Value *chirp = INSERT(site, OP_Sin, INSERT(site, OP_Mul, places, places));
    Value *swing = INSERT(site, OP_Mul, chirp, scalar(model, DT_FLOAT, kind->swing));
    Value *flat = INSERT(site, OP_Add, swing, scalar(model, DT_FLOAT, kind->mean));
    return cast(site, INSERT(site, OP_Reshape, flat, INSERT(site, OP_Shape, like)), like->type);
}

static void fix_inputs(const Amplifier *kind, const NodeList *sites)
{
    for (size_t i = 0; i < sites->count; i++) {
        Node *site = sites->at[i];
        Value *input = input_of(site, 0);
        const char *name =
            job_format(site->graph->model->job, ONNXFUSE_INNER_PREFIX "%s %zu", kind->input, i + 1);
        graph_add_outputs(site->graph, &input, &name, 1);
        use_set(&site->inputs[0], fixed_numbers(kind, site, input));
    }
}

static void steady(Job *job, void *context)
{
    const Request *request = context;
    Unsteady own = load(job, request->models[request->which]);
    if (!own.draws.count && !own.n_sites)
        return;
    Unsteady other = load(job, request->models[!request->which]);
    seed(&own.draws, request->which ? &other.draws : &own.draws);
    for (size_t i = 0; i < COUNT_OF(amplifiers); i++) {
        if (own.sites[i].count == other.sites[i].count)
            fix_inputs(&amplifiers[i], &own.sites[i]);
    }
    model_export(own.model);
    Written written = model_write(own.model, job->request.output);
    model_publish(&written);
    *request->done = (OnnxfuseSteadying){true, own.draws.count > 0};
}

OnnxfuseStatus onnxfuse_steady(const OnnxfuseJob *job, const char *const models[2], size_t which,
                               OnnxfuseSteadying *done, OnnxfuseError *error)
{
    *done = (OnnxfuseSteadying){0};
    return job_run(job, error, steady, &(Request){models, which, done});
}
