/* What each output means to its reader, as far as that changes how it is judged. */
#include "base/text.h"
#include "io/io.h"
#include "probe/feeds.h"

#define MAX_DISTANCE 8
#define CACHE_RANK 4

typedef struct {
    OnnxfuseVisitOutput visit;
    void *context;
} Request;

/* The largest table that an input indexes; 0 if there is none. */
static int64_t vocabulary_size(Model *model)
{
    FeedInputs feed_inputs = feed_inputs_of(model);
    int64_t largest = 0, rows;
    for (const FeedInput *feed_input = feed_inputs.at;
         feed_input && feed_input < feed_inputs.at + feed_inputs.count; feed_input++) {
        for (size_t i = 0; feed_input->role == ROLE_INDEX && i < feed_input->tables.count; i++) {
            if (feed_input->tables.at[i].rows && sym_to_int(feed_input->tables.at[i].rows, &rows))
                largest = MAX(largest, rows);
        }
    }
    return largest;
}

static const Value *before_branch(const Value *value)
{
    int index = 0;
    while (value->producer->outputs[index] != value)
        index++;
    return value->producer->n_bodies ? input_of(value->producer->bodies[0]->exit, index) : NULL;
}

/* Whether the graph goes on to compute with it, or was given it. */
static bool is_also_read(const Value *value)
{
    for (int i = 0; value && i < MAX_DISTANCE; i++) {
        const Node *producer = value->producer;
        if (!producer || value->n_uses > 1 || op_has(producer->op, ATTENDS))
            return true;
        value = producer->op == OP_If         ? before_branch(value)
                : op_has(producer->op, MOVES) ? input_of(producer, 0)
                                              : NULL;
    }
    return false;
}

/* A score for each token of the vocabulary is known by its width. A classifier's scores look like
 * any other projection, and are known by the name that the model's interface gives them. */
static OnnxfuseOutputKind kind_of(const Value *output, const char *name, int64_t vocabulary)
{
    if (rank_of(output) >= CACHE_RANK)
        return is_also_read(output) ? ONNXFUSE_OUTPUT_CACHE : ONNXFUSE_OUTPUT_PLAIN;
    return strstr(name, "logits") || (vocabulary > 2 && static_dim(output, -1) == vocabulary)
               ? ONNXFUSE_OUTPUT_LOGITS
               : ONNXFUSE_OUTPUT_PLAIN;
}

static void describe(Job *job, void *context)
{
    const Request *request = context;
    Model *model = model_load(job, job->request.input);
    model_import(model);
    facts_rebuild(model);
    int64_t vocabulary = vocabulary_size(model);
    const Graph *graph = model->graph;
    for (int i = 0; i < graph->exit->n_inputs; i++) {
        const char *name = text_or_empty(graph->proto->output[i]->name);
        request->visit(request->context, &(OnnxfuseOutput){name, kind_of(input_of(graph->exit, i),
                                                                         name, vocabulary)});
    }
}

OnnxfuseStatus onnxfuse_describe_outputs(const OnnxfuseJob *job, OnnxfuseVisitOutput visit,
                                         void *context, OnnxfuseError *error)
{
    return job_run(job, error, describe, &(Request){visit, context});
}
