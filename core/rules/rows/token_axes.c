/* Which outputs have a row for each token: those with an axis as long as attention's queries, or
 * in a model without attention as its ids. */
#include "base/list.h"
#include "base/text.h"
#include "request/options.h"
#include "rules/rows/axes.h"
#include "rules/rows/reading.h"

#define MAX_LENGTHS 16
#define MAX_VISITS 64

typedef struct {
    const Sym *at[MAX_LENGTHS];
    int count;
} Lengths;

static bool has_length(const Lengths *lengths, const Sym *length)
{
    for (int i = 0; i < lengths->count; i++) {
        if (sym_equal(lengths->at[i], length))
            return true;
    }
    return false;
}

static void add_length(Lengths *lengths, const Sym *length)
{
    if (length && !sym_is(sym_resolve(length), 1) && lengths->count < MAX_LENGTHS &&
        !has_length(lengths, length))
        lengths->at[lengths->count++] = length;
}

typedef bool UseTest(const Use *use);

static bool only_moves(const Use *use)
{
    Op op = use->user->op;
    return (op_has(op, MOVES) || op == OP_Cast || op == OP_Dropout) && role_of(use) == INPUT_DATA;
}

/* Also a scale, a rotation or a norm: all that comes between a projection and its attention. */
static bool keeps_channels(const Use *use)
{
    Op op = use->user->op;
    return only_moves(use) || (op_has(op, ELEMENTWISE | ROW_WISE | KNOWS_PLACES) &&
                               !op_has(op, MULTIPLIES) && role_of(use) == INPUT_DATA);
}

/* Whether the value comes to a use that passes the test, by way of uses that let it pass. */
static bool comes_to(const Value *value, UseTest *passes, UseTest *test, int *visits)
{
    FOR_USES (use, value) {
        if (test(use))
            return true;
    }
    FOR_USES (use, value) {
        const Node *user = use->user;
        if (++*visits > MAX_VISITS)
            return false;
        for (int i = 0; passes(use) && i < user->n_outputs; i++) {
            if (user->outputs[i] && comes_to(user->outputs[i], passes, test, visits))
                return true;
        }
    }
    return false;
}

static bool joins_two_activations(const Use *use)
{
    const Node *user = use->user;
    return (user->op == OP_MatMul || user->op == OP_Einsum) && user->n_inputs == 2 &&
           !other_input(user, use->value)->tensor;
}

static bool takes_as_keys(const Use *use)
{
    return use != use->user->inputs &&
           (op_has(use->user->op, ATTENDS) || joins_two_activations(use));
}

static bool picks_rows(const Use *use)
{
    return role_of(use) == INPUT_INDEX;
}

static void add_query_lengths(Lengths *lengths, const Graph *graph)
{
    FOR_NODES (node, graph) {
        const Value *result = output_of(node, 0);
        job_tick(graph->model->job);
        if (op_has(node->op, ATTENDS) ||
            (node->op == OP_Softmax && rank_of(result) >= 3 &&
             comes_to(result, only_moves, joins_two_activations, &(int){0})))
            add_length(lengths, dim_of(result, -2));
        for (int i = 0; i < node->n_bodies; i++)
            add_query_lengths(lengths, node->bodies[i]);
    }
}

static Lengths token_lengths(const Graph *graph)
{
    Lengths lengths = {0};
    add_query_lengths(&lengths, graph);
    bool attends = lengths.count;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        bool may_be_batch = attends && has_length(&lengths, dim_of(input, 0));
        if (rank_of(input) == 2 && !may_be_batch &&
            comes_to(input, only_moves, picks_rows, &(int){0}))
            add_length(&lengths, dim_of(input, 1));
    }
    return lengths;
}

/* A fixed size may equal the length by chance, as a width of 384 does. Rows of a product do not. */
static bool counts_rows(const Value *value, int axis, int *visits)
{
    const Node *node = value->producer;
    if (!node || ++*visits > MAX_VISITS)
        return false;
    if (op_has(node->op, ROW_WISE | ATTENDS) && rank_of(value) >= 3)
        return axis < rank_of(value) - 1;
    for (int i = 0; node->op == OP_If && i < node->n_outputs; i++) {
        if (node->outputs[i] == value)
            return counts_rows(input_of(node->bodies[0]->exit, i), axis, visits);
    }
    for (int i = 0; i < node->n_inputs; i++) {
        int source = axis_source(node, i, axis);
        if (source >= 0 && counts_rows(input_of(node, i), source, visits))
            return true;
    }
    return false;
}

/* The output may be a copy of the keys in another layout, or from before their scale. */
bool is_cache_output(const Value *output)
{
    bool is_cache = rank_of(output) > 3;
    for (int i = 0; !is_cache && output && i < MAX_VISITS; i++) {
        const Node *node = output->producer;
        is_cache = comes_to(output, keeps_channels, takes_as_keys, &(int){0});
        output = node && node->n_inputs && only_moves(node->inputs) ? input_of(node, 0) : NULL;
    }
    return is_cache;
}

static int token_axis(const Lengths *lengths, const Value *output)
{
    if (rank_of(output) < 2 || is_cache_output(output))
        return -1;
    for (int axis = 1; axis >= 0; axis--) {
        bool is_evident = static_dim(output, axis) < 0 || (axis == 1 && rank_of(output) == 3);
        if (has_length(lengths, dim_of(output, axis)) &&
            (is_evident || counts_rows(output, axis, &(int){0})))
            return axis;
    }
    return -1;
}

bool is_kept_whole(const Model *model, int output)
{
    const OnnxfuseOptions *options = model->job->request.options;
    return options && list_has(options->text[OPTION_KEEP_WHOLE],
                               text_or_empty(model->graph->proto->output[output]->name));
}

int *token_axes(Model *model)
{
    const Node *exit = model->graph->exit;
    Lengths lengths = token_lengths(model->graph);
    int *axes = NEW_ARRAY(model->job, int, exit->n_inputs);
    for (int i = 0; i < exit->n_inputs; i++)
        axes[i] = is_kept_whole(model, i) ? -1 : token_axis(&lengths, input_of(exit, i));
    return axes;
}
