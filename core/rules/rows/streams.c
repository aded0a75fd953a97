/* Whose tokens a value holds. An attention's result holds those of its queries, so an encoder's
 * tokens do not pass into its decoder's, even where the two are equally many. */
#include "facts/equation.h"
#include "rules/rows/axes.h"
#include "rules/rows/reading.h"

#define MAX_VISITS 64

typedef enum { UNSEEN, IN_STREAM, OUTSIDE } Mark;
typedef bool IsFed; /* it depends on what an input holds, and not only on weights and sizes */

static bool is_fed(const Stream *stream, const Value *value)
{
    if (!value || value->tensor || value->initializer)
        return false;
    return !value->producer || MEMO_FIND(&stream->marks, IsFed, value->producer);
}

static void mark_fed_nodes(Stream *stream, const Graph *graph)
{
    FOR_NODES (node, graph) {
        bool fed = node->n_bodies > 0;
        job_tick(stream->job);
        for (int i = 0; i < node->n_inputs; i++)
            fed |= is_fed(stream, input_of(node, i));
        for (int i = 0; i < node->n_bodies; i++)
            mark_fed_nodes(stream, node->bodies[i]);
        if (fed && node->op != OP_Shape && node->op != OP_Size)
            *MEMO(stream->job, &stream->marks, IsFed, node) = true;
    }
}

/* As a style vector is, and ids and masks, whose last axis is that of the tokens. */
static bool has_one_row_a_text(const Stream *stream, const Value *value)
{
    int batches = 0;
    for (int axis = 0; axis < rank_of(value) - 1; axis++) {
        const Sym *size = dim_of(value, axis);
        if (sym_equal(size, stream->length))
            return false;
        if (!sym_is(size, 1) && (batches++ || !sym_equal(size, stream->batch)))
            return false;
    }
    return rank_of(value) >= 0;
}

/* Anything else may be shared between streams. */
static bool holds_tokens(const Stream *stream, const Value *value)
{
    return is_fed(stream, value) && value->type != DT_INT64 && value->type != DT_BOOL &&
           !has_one_row_a_text(stream, value);
}

static bool joins_activations(const Stream *stream, const Node *node)
{
    return (node->op == OP_MatMul || node->op == OP_Einsum) && node->n_inputs == 2 &&
           is_fed(stream, input_of(node, 0)) && is_fed(stream, input_of(node, 1));
}

typedef struct {
    const Node *node; /* NULL if there is none */
    int keys;         /* which of its two operands */
} Product;

/* The operand that this axis of a product's result comes from; else the usual one for keys. */
static int operand_with_axis(const Node *product, int axis)
{
    Equation equation;
    return axis < 0 || !equation_of(product, &equation) ||
           label_axis(equation.operand[1], equation.result[axis]) >= 0;
}

/* The product of queries and keys that the scores began as. `axis` is that of the keys, or -1. */
static Product product_behind(const Stream *stream, const Value *scores, int axis, int *visits)
{
    const Node *node = scores ? scores->producer : NULL;
    Product product = {0};
    if (!node || !dtype_is_float(scores->type) || ++*visits > MAX_VISITS)
        return product;
    if (joins_activations(stream, node))
        return (Product){node, operand_with_axis(node, axis)};
    for (int i = 0; !product.node && op_has(node->op, ELEMENTWISE | MOVES) && i < node->n_inputs;
         i++) {
        int source = axis < 0 || !input_of(node, i) ? -1 : axis_source(node, i, axis);
        product = product_behind(stream, input_of(node, i), MAX(source, -1), visits);
    }
    return product;
}

static Product product_of_softmax(const Stream *stream, const Node *softmax)
{
    return product_behind(stream, input_of(softmax, 0), softmax_axis(softmax), &(int){0});
}

static bool comes_from_softmax(const Value *value, int *visits)
{
    const Node *node = value ? value->producer : NULL;
    if (!node || ++*visits > MAX_VISITS)
        return false;
    bool comes = node->op == OP_Softmax;
    for (int i = 0; !comes && op_has(node->op, ELEMENTWISE | MOVES) && i < node->n_inputs; i++)
        comes = comes_from_softmax(input_of(node, i), visits);
    return comes;
}

/* Of a node that mixes tokens: the value whose tokens its result has. Else NULL. */
static Value *query_side(const Stream *stream, const Node *node)
{
    Product product = node->op == OP_Softmax ? product_of_softmax(stream, node) : (Product){0};
    if (product.node)
        return input_of(product.node, !product.keys);
    if (joins_activations(stream, node))
        return input_of(node, comes_from_softmax(input_of(node, 1), &(int){0}));
    return op_has(node->op, ATTENDS) ? input_of(node, 0) : NULL;
}

static void add_source(Stream *stream, ValueList *pending, Value *value)
{
    if (holds_tokens(stream, value))
        PUSH(stream->job, pending, value);
}

static void add_sources(Stream *stream, ValueList *pending, const Node *node)
{
    Value *queries = query_side(stream, node);
    if (queries) {
        add_source(stream, pending, queries);
        return;
    }
    for (int i = 0; i < node->n_inputs; i++)
        add_source(stream, pending, input_of(node, i));
    for (int body = 0; body < node->n_bodies; body++) {
        const Node *exit = node->bodies[body]->exit;
        for (int i = 0; i < exit->n_inputs; i++)
            add_source(stream, pending, input_of(exit, i));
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

Stream stream_of(Model *model, Value *value, int token_axis)
{
    Stream stream = {.job = model->job,
                     .batch = dim_of(value, token_axis == 0),
                     .length = dim_of(value, token_axis)};
    mark_fed_nodes(&stream, model->graph);
    trace(&stream, value, IN_STREAM);
    return stream;
}

static Value *keys_of(const Stream *stream, const Node *attention)
{
    if (attention->op == OP_Softmax) {
        Product product = product_of_softmax(stream, attention);
        return product.node ? input_of(product.node, product.keys) : NULL;
    }
    bool is_packed = !input_of(attention, 1) || op_input(attention->op, 1).role != INPUT_DATA;
    return input_of(attention, is_packed ? 0 : 1);
}

bool stream_gives_keys(Stream *stream, const Node *attention)
{
    Value *keys = keys_of(stream, attention);
    return keys && trace(stream, keys, OUTSIDE);
}

static bool is_given(const Value *value, int *visits)
{
    while (value->producer && ++*visits <= MAX_VISITS &&
           (op_has(value->producer->op, MOVES) || value->producer->op == OP_Cast))
        value = input_of(value->producer, 0);
    return !value->producer && !value->tensor;
}

static bool is_appended_to_cache(const Value *keys, int *visits)
{
    const Node *node = keys ? keys->producer : NULL;
    if (!node || !op_has(node->op, ELEMENTWISE | MOVES | KNOWS_PLACES) || ++*visits > MAX_VISITS)
        return false;
    bool appended = node->op == OP_Concat && is_given(input_of(node, 0), &(int){0});
    for (int i = 0; !appended && i < node->n_inputs; i++)
        appended = op_input(node->op, i).role == INPUT_DATA &&
                   is_appended_to_cache(input_of(node, i), visits);
    return appended;
}

bool stream_ends_keys(const Stream *stream, const Node *attention)
{
    const Value *keys = keys_of(stream, attention);
    bool as_many = attention->op == OP_Softmax
                       ? sym_equal(dim_of(input_of(attention, 0), -1), stream->length)
                       : sym_equal(dim_of(keys, -2), stream->length);
    return as_many || input_with(attention, INPUT_CACHE) || is_appended_to_cache(keys, &(int){0});
}
