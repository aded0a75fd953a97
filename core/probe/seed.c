/* A copy of a model whose random operators have seeds, so that two models draw the same numbers. */
#include "base/text.h"
#include "facts/facts.h"
#include "io/io.h"
#include "probing.h"

typedef struct {
    const char *original;
    size_t *count;
} Request;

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

static Model *load_draws(Job *job, const char *path, NodeList *draws)
{
    Model *model = model_load(job, path);
    if (!model_obstacle(model)) {
        model_import(model);
        list_draws(model->graph, draws);
    }
    return model;
}

/* Its place among the original's, which may have more or another order. That is told by its name
 * where exactly one has it. */
static size_t place_of(const Node *draw, size_t own_place, const NodeList *originals)
{
    size_t place = own_place, found = 0;
    for (size_t i = 0; i < originals->count; i++) {
        job_tick(draw->graph->model->job);
        if (originals->at[i]->op == draw->op &&
            text_equal(node_label(originals->at[i]), node_label(draw))) {
            place = i;
            found++;
        }
    }
    return found == 1 ? place : own_place;
}

static void seed(Job *job, void *context)
{
    const Request *request = context;
    const size_t spacing = 7919; /* neighbouring seeds would give related numbers */
    NodeList draws = {0}, originals = {0};
    Model *model = load_draws(job, job->request.input, &draws);
    *request->count = draws.count;
    if (!draws.count)
        return;
    load_draws(job, request->original, &originals);
    for (size_t i = 0; i < draws.count; i++) {
        Node *draw = draws.at[i];
        int64_t number = (int64_t)(spacing * (1 + place_of(draw, i, &originals)));
        if (!attr_find(draw, "seed"))
            attr_set(draw, draw->op == OP_Dropout ? INT_ATTR("seed", number)
                                                  : FLOAT_ATTR("seed", number));
    }
    facts_rebuild(model);
    model_export(model);
    Written written = model_write(model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_seed(const OnnxfuseJob *job, const char *original, size_t *count,
                             OnnxfuseError *error)
{
    return job_run(job, error, seed, &(Request){original, count});
}
