/* What each output means to its reader, as far as that changes how it is judged. */
#include "base/text.h"
#include "io/io.h"
#include "probe/decisions.h"
#include "probe/feeds.h"

#define MAX_DISTANCE 8
#define CACHE_RANK 4
#define BOX_NUMBERS 4
#define FEWEST_QUERIES 10

typedef struct {
    OnnxfuseVisitOutput visit;
    void *context;
} Request;

/* The largest table that an input indexes; 0 if there is none. */
static int64_t vocabulary_size(const FeedInputs *feed_inputs)
{
    int64_t largest = 0, rows;
    for (size_t k = 0; k < feed_inputs->count; k++) {
        FeedInput *feed_input = &feed_inputs->at[k];
        if (feed_input->fallback)
            continue;
        feed_input_trace(feed_input);
        for (size_t i = 0; feed_input->role == ROLE_INDEX && i < feed_input->tables.count; i++) {
            if (sym_to_int(feed_input->tables.at[i].rows, &rows))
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

static bool keeps_range(Op op)
{
    return op_has(op, MOVES) || op == OP_Cast || op == OP_Resize || op == OP_MaxPool ||
           op == OP_AveragePool || op == OP_ReduceMean || op == OP_ReduceMax || op == OP_Clip;
}

typedef struct {
    uint64_t mark;
    int distance;
    bool is_part; /* only some of the elements go on */
} Search;

static bool comes_from_probability(const Value *value, Search search);

/* A factor that only masks them, or that scales them up as for a picture. */
static bool is_plain_factor(const Value *factor)
{
    const Node *cast = made_by(factor, OP_Cast);
    Number number;
    return cast ? input_of(cast, 0)->type == DT_BOOL : scalar_of(factor, &number) && number >= 1;
}

static bool joins_probabilities(const Node *node, Search search)
{
    bool has_one = false;
    for (int i = 0; i < node->n_inputs; i++) {
        if (node->op == OP_Mul && is_plain_factor(input_of(node, i)))
            continue;
        if (!comes_from_probability(input_of(node, i), search))
            return false;
        has_one = true;
    }
    return has_one;
}

/* A Softmax's rows are never blank, but one class that is taken out of them may be. One operand
 * that is no probability ends the search, so a node that is met again has passed. */
static bool comes_from_probability(const Value *value, Search search)
{
    Node *node = value ? value->producer : NULL;
    if (!node || search.distance++ == MAX_DISTANCE)
        return false;
    if (node->visit == search.mark || node->op == OP_Sigmoid || node->op == OP_HardSigmoid ||
        (node->op == OP_Softmax && search.is_part))
        return true;
    node->visit = search.mark;
    search.is_part |= node->op == OP_Slice || node->op == OP_Gather || node->op == OP_Split;
    if (node->op == OP_Concat || node->op == OP_Mul)
        return joins_probabilities(node, search);
    return node->op == OP_If
               ? comes_from_probability(before_branch(value), search)
               : keeps_range(node->op) && comes_from_probability(input_of(node, 0), search);
}

/* Whether it comes from a function with values from 0 to 1, and has kept that range since. */
static bool is_probability(const Value *value)
{
    return value->producer &&
           comes_from_probability(value, (Search){.mark = model_new_visit(value->graph->model)});
}

/* As a mask or a map of classes often is. */
static bool is_cast_from_integers(const Value *value)
{
    for (int i = 0; i < MAX_DISTANCE && value->producer; i++) {
        Op op = value->producer->op;
        if (op != OP_Cast && op != OP_Transpose && !op_has(op, RESHAPES))
            break;
        value = input_of(value->producer, 0);
    }
    return value->type == DT_BOOL || dtype_is_integer(value->type);
}

/* A detector with queries gives each of them logits and a box. */
static bool are_queries(const Value *logits, const Value *boxes)
{
    return logits != boxes && rank_of(logits) == 3 && rank_of(boxes) == 3 &&
           static_dim(boxes, 2) == BOX_NUMBERS && static_dim(boxes, 1) >= FEWEST_QUERIES &&
           static_dim(logits, 1) == static_dim(boxes, 1) && is_probability(boxes);
}

static void pair_queries(const Node *exit, OnnxfuseOutput *outputs)
{
    int logits = 0;
    while (logits < exit->n_inputs && outputs[logits].kind != ONNXFUSE_OUTPUT_LOGITS)
        logits++;
    for (int i = 0; logits < exit->n_inputs && i < exit->n_inputs; i++) {
        if (are_queries(input_of(exit, logits), input_of(exit, i))) {
            outputs[i].kind = ONNXFUSE_OUTPUT_BOXES;
            outputs[logits].scores_boxes = true;
        }
    }
}

static void describe_decision(OnnxfuseOutput *output, const Value *value, Decision decision)
{
    int axis = selected_axis(value, decision);
    output->is_decided = decision.is_decided;
    output->is_whole = decision.is_decided && is_cast_from_integers(value);
    if (axis < 0)
        return;
    output->is_selection = true;
    output->suppresses = decision.suppresses;
    output->is_unordered = decision.selector && !attr_int(decision.selector, "sorted", 1);
    output->has_fixed_rows = !decision.count_varies || static_dim(value, axis) >= 0;
    output->row_axis = (size_t)axis;
}

static void describe(Job *job, void *context)
{
    const Request *request = context;
    Model *model = model_load(job, job->request.input);
    model_import(model);
    FeedInputs feed_inputs = feed_inputs_unwrap(model);
    facts_rebuild(model);
    int64_t vocabulary = vocabulary_size(&feed_inputs);
    const Node *exit = model->graph->exit;
    Map decisions = decisions_of(model->graph);
    OnnxfuseOutput *outputs = NEW_ARRAY(job, OnnxfuseOutput, exit->n_inputs);
    for (int i = 0; i < exit->n_inputs; i++) {
        const Value *value = input_of(exit, i);
        const char *name = text_or_empty(model->graph->proto->output[i]->name);
        outputs[i] = (OnnxfuseOutput){name, kind_of(value, name, vocabulary),
                                      .is_probability = is_probability(value),
                                      .may_be_random = model->n_nodes_of[OP_Unknown] > 0};
        describe_decision(&outputs[i], value, decision_of(&decisions, value));
    }
    pair_queries(exit, outputs);
    for (int i = 0; i < exit->n_inputs; i++)
        request->visit(request->context, &outputs[i]);
}

OnnxfuseStatus onnxfuse_describe_outputs(const OnnxfuseJob *job, OnnxfuseVisitOutput visit,
                                         void *context, OnnxfuseError *error)
{
    return job_run(job, error, describe, &(Request){visit, context});
}
