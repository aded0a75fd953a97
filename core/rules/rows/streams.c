/* Whose tokens a value holds. An attention's result holds those of its queries, so an encoder's
 * tokens do not pass into its decoder's, even where the two are equally many. */
#include "rules/rows/reading.h"

#define MAX_SCORE_VISITS 64

typedef enum { UNSEEN, IN_STREAM, OUTSIDE } Mark;

static bool joins_activations(const Node *node)
{
    return (node->op == OP_MatMul || node->op == OP_Einsum) && node->n_inputs == 2 &&
           !input_of(node, 0)->tensor && !input_of(node, 1)->tensor;
}

/* The product of queries and keys that the scores began as, or NULL. */
static const Node *product_behind(const Value *scores, int *visits)
{
    const Node *node = scores ? scores->producer : NULL, *product = NULL;
    if (!node || !dtype_is_float(scores->type) || ++*visits > MAX_SCORE_VISITS)
        return NULL;
    if (joins_activations(node))
        return node;
    for (int i = 0; !product && op_has(node->op, ELEMENTWISE | MOVES) && i < node->n_inputs; i++)
        product = product_behind(input_of(node, i), visits);
    return product;
}

/* Sizes, ids and masks are shared between streams. */
static void add_if_state(Stream *stream, ValueList *pending, Value *value)
{
    if (value && !value->tensor && value->type != DT_INT64 && value->type != DT_BOOL)
        PUSH(stream->job, pending, value);
}

static void add_sources(Stream *stream, ValueList *pending, const Node *node)
{
    const Node *product =
        node->op == OP_Softmax ? product_behind(input_of(node, 0), &(int){0}) : NULL;
    if (product || op_has(node->op, ATTENDS) || joins_activations(node)) {
        add_if_state(stream, pending, input_of(product ? product : node, 0));
        return;
    }
    for (int i = 0; i < node->n_inputs; i++)
        add_if_state(stream, pending, input_of(node, i));
    for (int body = 0; body < node->n_bodies; body++) {
        const Node *exit = node->bodies[body]->exit;
        for (int i = 0; i < exit->n_inputs; i++)
            add_if_state(stream, pending, input_of(exit, i));
    }
}

/* Marks all that the tokens of `start` come from. True if some of that was in the stream before. */
static bool trace(Stream *stream, Value *start, Mark as)
{
    ValueList pending = {0};
    bool met = false;
    PUSH(stream->job, &pending, start);
    while (pending.count) {
        const Value *value = pending.at[--pending.count];
        Mark *mark = MEMO(stream->job, &stream->marks, Mark, value);
        job_tick(stream->job);
        met |= *mark == IN_STREAM;
        if (*mark != UNSEEN)
            continue;
        *mark = as;
        if (value->producer)
            add_sources(stream, &pending, value->producer);
    }
    return met;
}

Stream stream_of(Model *model, Value *value)
{
    Stream stream = {.job = model->job};
    trace(&stream, value, IN_STREAM);
    return stream;
}

bool stream_gives_keys(Stream *stream, const Node *attention)
{
    bool is_fused = attention->op != OP_Softmax;
    const Node *product = is_fused ? attention : product_behind(input_of(attention, 0), &(int){0});
    if (!product)
        return false;
    bool is_packed =
        is_fused && (!input_of(product, 1) || op_input(product->op, 1).role != INPUT_DATA);
    return trace(stream, input_of(product, is_packed ? 0 : 1), OUTSIDE);
}
