/* Finds the attention mask by what it does: a key's score falls for one of its two values.
 * That also tells whether 1 means a token, as is usual, or padding, as in torch.nn. */
#include <math.h>

#include "facts/element.h"
#include "rules/rows/reading.h"

#define MAX_TERMS_TRIED 32
#define MAX_PAD_IDS_TRIED 8
#define MAX_COUNTING_STEPS 8
#define PROOF_STEPS 2000
#define LEAST_MASKING_FALL 1000

typedef struct {
    Model *model;
    Stream stream;     /* of the output */
    const Sym *length; /* of its tokens */
    Memo patterns;
    int tried;
    int64_t other; /* the entry that is compared with 0 */
    PaddingInput candidate;
    bool found;
} Search;

/* The term's element where the candidate holds `entry`, for a query that is not before the key. */
static Element element_if(Search *search, Value *term, const Sym *entry)
{
    Symbols *symbols = search->model->symbols;
    Value *mask = search->candidate.input;
    const Sym *zero = sym_int(symbols, 0), *key = sym_opaque(symbols, search, 1);
    const Sym *text = static_dim(mask, 0) == 1 ? zero : sym_opaque(symbols, search, 0);
    /* A decoder's mask has a length of its own, which need not be known to be the keys'. */
    Probe probe = {search->model,
                   &search->patterns,
                   PROOF_STEPS,
                   .coordinate = {text, NULL, key, key},
                   .extent = {dim_of(mask, 0), NULL, dim_of(term, -1), dim_of(mask, 1)},
                   .free_value = entry,
                   .free_matrix = mask};
    Index index = {{text}};
    for (int axis = 1; axis < rank_of(term); axis++)
        index.at[axis] = axis >= rank_of(term) - 2 ? key : zero;
    return element_at(&probe, term, &term->shape, &index);
}

static bool holds_ids(const Value *input)
{
    return input->type == DT_INT64 || input->type == DT_INT32;
}

static bool is_like(Element element, Element other)
{
    return element.is_number && element.number == other.number;
}

/* Where 1 is padding, the input may be the ids themselves. */
static bool all_but_zero_are_like(Search *search, Value *term, Element one)
{
    Symbols *symbols = search->model->symbols;
    const Sym *above = sym_plus(sym_opaque(symbols, search, 2), 2);
    return search->candidate.input->type == DT_BOOL ||
           (is_like(element_if(search, term, above), one) &&
            is_like(element_if(search, term, sym_sub(sym_int(symbols, 1), above)), one));
}

/* `sign` is 1 where a larger element keeps the key, and -1 where it masks it. An input of floats
 * that only shifts the scores is a bias. */
static void try_term(Search *search, Value *term, int sign)
{
    Symbols *symbols = search->model->symbols;
    PaddingInput *candidate = &search->candidate;
    if (search->found || rank_of(term) < 2)
        return;
    Element zero = element_if(search, term, sym_int(symbols, 0));
    Element other = element_if(search, term, sym_int(symbols, search->other));
    if (!zero.is_number || !other.is_number || zero.number == other.number)
        return;
    bool is_bias = dtype_is_float(candidate->input->type) && term->type != DT_BOOL &&
                   fabsl(zero.number - other.number) < LEAST_MASKING_FALL;
    candidate->zero_keeps = sign * zero.number > sign * other.number;
    search->found = !is_bias && (candidate->zero_keeps || search->other == 1);
    bool is_id = candidate->zero_keeps && !all_but_zero_are_like(search, term, other);
    candidate->pad_id = is_id ? search->other : 0;
    candidate->negatives_pad = !candidate->zero_keeps && holds_ids(candidate->input) &&
                               is_like(element_if(search, term, sym_int(symbols, -1)), zero);
}

static void search_scores(Search *search, Value *scores)
{
    const Node *node = scores->producer;
    Number fill;
    if (search->found || ++search->tried > MAX_TERMS_TRIED)
        return;
    try_term(search, scores, 1);
    if (!node || !op_has(node->op, ELEMENTWISE | MOVES))
        return;
    for (int side = WHERE_THEN; node->op == OP_Where && side <= WHERE_ELSE; side++) {
        if (uniform_of(input_of(node, side), &fill) && fill < 0)
            try_term(search, input_of(node, WHERE_CONDITION), side == WHERE_THEN ? -1 : 1);
    }
    bool keeps_order =
        node->op == OP_Add || node->op == OP_Max || node->op == OP_Cast || op_has(node->op, MOVES);
    for (int i = 0; i < node->n_inputs; i++) {
        if (input_of(node, i) && op_input(node->op, i).role == INPUT_DATA &&
            (keeps_order || (i == 0 && (node->op == OP_Sub || node->op == OP_Clip))))
            search_scores(search, input_of(node, i));
    }
}

/* A decoder also masks its encoder's tokens, and those are not the output's. */
static void search_attention(Search *search, const Node *node, Value *scores)
{
    if (!sym_equal(dim_of(output_of(node, 0), -2), search->length) &&
        !sym_equal(dim_of(search->candidate.input, 1), search->length))
        return;
    search->tried = 0;
    search_scores(search, scores);
    search->found = search->found && stream_gives_keys(&search->stream, node) &&
                    (sym_equal(dim_of(search->candidate.input, 1), search->length) ||
                     stream_ends_keys(&search->stream, node));
}

/* Whether the value is the mask's sum, apart from its type and a constant. */
static bool counts_entries(const Value *value, const Value *mask)
{
    bool summed = false;
    for (int step = 0; value && value->producer && step < MAX_COUNTING_STEPS; step++) {
        const Node *node = value->producer;
        bool shifts = (node->op == OP_Add || node->op == OP_Sub) && input_of(node, 1)->tensor;
        summed |= node->op == OP_ReduceSum;
        if (!shifts && node->op != OP_ReduceSum && node->op != OP_Cast &&
            !op_has(node->op, RESHAPES))
            return false;
        value = input_of(node, 0);
    }
    return summed && value == mask;
}

/* This operator has no mask, but each sequence's length: its padding is on the right. */
static void search_lengths(Search *search, const Node *node)
{
    Value *mask = search->candidate.input;
    search->found = counts_entries(input_of(node, GQA_LAST_KEYS), mask) &&
                    sym_equal(content_of(input_of(node, GQA_TOTAL_LENGTH), 0), dim_of(mask, 1)) &&
                    stream_gives_keys(&search->stream, node);
    if (search->found)
        search->candidate = (PaddingInput){mask, .is_counted = true};
}

static void search_graph(Search *search, Graph *graph)
{
    for (Node *node = graph->first; node->next && !search->found; node = node->next) {
        Value *mask = input_with(node, INPUT_MASK), *bias = input_with(node, INPUT_SCORE_BIAS);
        job_tick(search->model->job);
        if (node->op == OP_Softmax)
            search_attention(search, node, input_of(node, 0));
        else if (op_has(node->op, ATTENDS) && (mask || bias))
            search_attention(search, node, mask ? mask : bias);
        if (!search->found && node->op == OP_GroupQueryAttention)
            search_lengths(search, node);
        for (int i = 0; i < node->n_bodies; i++) {
            symbols_enter(search->model->symbols, node->bodies[i]);
            search_graph(search, node->bodies[i]);
            symbols_leave(search->model->symbols);
        }
    }
}

/* A pad id is a constant that the ids are compared with. */
static void search_pad_ids(Search *search, Value *ids)
{
    int n_ids = 0;
    FOR_USES (use, ids) {
        Number id;
        if (search->found || use->user->op != OP_Equal ||
            !scalar_of(other_input(use->user, ids), &id) || !(fabsl(id) <= INT32_MAX) ||
            ++n_ids > MAX_PAD_IDS_TRIED)
            continue;
        search->other = (int64_t)id;
        search_graph(search, search->model->graph);
    }
}

PaddingInput padding_input(Model *model, Value *output, int token_axis)
{
    const ValueList *inputs = &model->graph->inputs;
    Search search = {model, stream_of(model, output, token_axis),
                     .length = dim_of(output, token_axis)};
    for (size_t i = 0; i < inputs->count && !search.found; i++) {
        Value *input = search.candidate.input = inputs->at[i];
        if (rank_of(input) != 2 || !(dtype_is_numeric(input->type) || input->type == DT_BOOL))
            continue;
        search.other = 1;
        search_graph(&search, model->graph);
        if (holds_ids(input))
            search_pad_ids(&search, input);
    }
    return search.found ? search.candidate : (PaddingInput){0};
}
