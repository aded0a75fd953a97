/* Nodes that read one weight are paired, and so are those before and after them, as far as they are
 * alike. Where they are not, a fork makes the two operands. Any such choice is right. */
#include "rules/generation/alignment.h"

#include "base/memo.h"
#include "facts/facts.h"

#define MAX_DEPTH 24 /* of the search backwards from a weight's readers */

typedef struct {
    Stretch *stretch; /* NULL while it has none */
    Node *twin;
    bool is_open; /* it will be shared, once its operands are there */
} Place;

typedef bool Forked;   /* of a Pair: it is a fork's result */
typedef bool Exported; /* of a value: likewise, with or without a counterpart */

typedef struct {
    Job *job;
    Graph *const *branches;
    Alignment alignment;
    Memo memo;
} Aligner;

static Place *place_of(Aligner *aligner, const Node *node)
{
    return MEMO(aligner->job, &aligner->memo, Place, node);
}

/* Whether the value is made in the branch, by a node that no stretch has yet. */
static bool is_free(Aligner *aligner, const Value *value, int side)
{
    if (!value || !value->producer || value->graph != aligner->branches[side])
        return false;
    const Place *place = place_of(aligner, value->producer);
    return !place->stretch && !place->is_open;
}

static int output_index(const Value *value)
{
    int index = 0;
    while (value->producer->outputs[index] != value)
        index++;
    return index;
}

/* What the other branch has for a value of THEN without a fork: itself, a twin's, or NULL. */
static Value *counterpart(Aligner *aligner, Value *value)
{
    if (!value || value->graph != aligner->branches[THEN])
        return value;
    const Node *twin = place_of(aligner, value->producer)->twin;
    return twin ? twin->outputs[output_index(value)] : NULL;
}

static bool is_common(Aligner *aligner, Pair pair)
{
    if (!pair.of[THEN] || !pair.of[ELSE])
        return pair.of[THEN] == pair.of[ELSE];
    return counterpart(aligner, pair.of[THEN]) == pair.of[ELSE] ||
           MEMO_FIND(&aligner->memo, Forked, pair);
}

static Pair inputs_at(Node *const nodes[N_SIDES], int index)
{
    return (Pair){{input_of(nodes[THEN], index), input_of(nodes[ELSE], index)}};
}

/* How far the operands of two nodes may differ. Each takes in the one before. */
typedef enum {
    OPERANDS_COMMON,
    OPERANDS_FREE,  /* a fork can make them */
    OPERANDS_COPIED /* a fork may have to pass one on, which only a weight is worth */
} Leeway;

static bool is_within(Aligner *aligner, Pair pair, Leeway leeway)
{
    const Value *a = pair.of[THEN], *b = pair.of[ELSE];
    if (is_common(aligner, pair))
        return true;
    if (leeway == OPERANDS_COMMON || !a || !b || a->tensor || b->tensor || !a->type ||
        a->type != b->type || rank_of(a) != rank_of(b))
        return false;
    return leeway == OPERANDS_COPIED || (is_free(aligner, a, THEN) && is_free(aligner, b, ELSE));
}

static bool are_alike(Aligner *aligner, Node *const nodes[N_SIDES], Leeway leeway)
{
    const Node *a = nodes[THEN], *b = nodes[ELSE];
    bool alike = a->op == b->op && a->n_inputs == b->n_inputs && a->n_outputs == b->n_outputs &&
                 !a->n_bodies && is_free(aligner, output_of(a, 0), THEN) &&
                 is_free(aligner, output_of(b, 0), ELSE) && attrs_equal(a, b);
    for (int i = 0; alike && i < a->n_outputs; i++)
        alike = !a->outputs[i] == !b->outputs[i];
    for (int i = 0; alike && i < a->n_inputs; i++)
        alike = is_within(aligner, inputs_at(nodes, i), leeway);
    return alike;
}

static Stretch *add_stretch(Aligner *aligner, bool is_fork)
{
    Stretch *stretch = NEW(aligner->job, Stretch);
    stretch->is_fork = is_fork;
    aligner->alignment.n_forks += is_fork;
    PUSH(aligner->job, &aligner->alignment.stretches, stretch);
    return stretch;
}

static void put(Aligner *aligner, Stretch *stretch, int side, Node *node)
{
    place_of(aligner, node)->stretch = stretch;
    PUSH(aligner->job, &stretch->nodes[side], node);
}

/* Makes a value that a fork has made one of its results, if it is none yet. */
static void export_from(Aligner *aligner, Stretch *fork, int side, Value *value)
{
    Exported *is_exported = MEMO(aligner->job, &aligner->memo, Exported, value);
    Pair lone = {0};
    lone.of[side] = value;
    if (!*is_exported)
        PUSH(aligner->job, &fork->results, lone);
    *is_exported = true;
}

static void need_value(Aligner *aligner, Stretch *fork, int side, Value *value)
{
    if (!value || value->graph != aligner->branches[side])
        return;
    const Place *place = place_of(aligner, value->producer);
    if (is_free(aligner, value, side))
        put(aligner, fork, side, value->producer);
    else if (!place->stretch)
        aligner->alignment.copies_result = true; /* only a later fork could read it */
    else if (place->stretch != fork && place->stretch->is_fork)
        export_from(aligner, place->stretch, side, value);
}

static void need_operands(Aligner *aligner, Stretch *fork, int side, const Node *node)
{
    job_tick(aligner->job);
    for (int i = 0; i < node->n_inputs; i++)
        need_value(aligner, fork, side, input_of(node, i));
    for (int i = 0; i < node->n_bodies; i++) {
        for (const Node *inner = node->bodies[i]->first; inner; inner = inner->next)
            need_operands(aligner, fork, side, inner);
    }
}

/* With all that it takes to make the two. */
static void add_result(Aligner *aligner, Stretch *fork, Pair pair)
{
    for (int side = 0; side < N_SIDES; side++) {
        size_t done = fork->nodes[side].count;
        need_value(aligner, fork, side, pair.of[side]);
        for (; done < fork->nodes[side].count; done++)
            need_operands(aligner, fork, side, fork->nodes[side].at[done]);
        *MEMO(aligner->job, &aligner->memo, Exported, pair.of[side]) = true;
    }
    PUSH(aligner->job, &fork->results, pair);
    *MEMO(aligner->job, &aligner->memo, Forked, pair) = true;
}

static bool is_made_in(Aligner *aligner, const Stretch *fork, Pair pair)
{
    for (int side = 0; side < N_SIDES; side++) {
        const Node *producer = pair.of[side]->producer;
        if (producer && place_of(aligner, producer)->stretch == fork)
            return true;
    }
    return false;
}

static Pair result_at(const Aligner *aligner, int index)
{
    return inputs_at((Node *[]){aligner->branches[THEN]->exit, aligner->branches[ELSE]->exit},
                     index);
}

/* An If copies what it only passes on. So a result, such as a cache, leaves by the fork that makes
 * it, and its counterpart is made there too. */
static void add_fork(Aligner *aligner, Pair pair)
{
    Stretch *fork = add_stretch(aligner, true);
    add_result(aligner, fork, pair);
    for (size_t n_results = 0; n_results < fork->results.count;) {
        n_results = fork->results.count;
        for (int i = 0; i < aligner->branches[THEN]->exit->n_inputs; i++) {
            job_tick(aligner->job);
            Pair result = result_at(aligner, i);
            if (!is_common(aligner, result) && is_made_in(aligner, fork, result))
                add_result(aligner, fork, result);
        }
    }
    for (int side = 0; side < N_SIDES; side++)
        nodes_sort(&fork->nodes[side]);
}

static bool is_large(const Value *value)
{
    return value && value->tensor && value->tensor->bytes > SMALL_TENSOR_BYTES;
}

/* The large constant that an operand is, or that one node makes it of with constants alone. */
static const Tensor *weight_in(const Value *value)
{
    const Node *producer = value ? value->producer : NULL;
    for (int i = 0; producer && i < producer->n_inputs; i++) {
        if (input_of(producer, i) && !input_of(producer, i)->tensor)
            return NULL;
    }
    value = producer ? input_of(producer, 0) : value;
    return is_large(value) ? value->tensor : NULL;
}

static void make_common(Aligner *aligner, Pair pair, int depth);

static void share(Aligner *aligner, Node *const nodes[N_SIDES], int depth)
{
    for (int side = 0; side < N_SIDES; side++)
        place_of(aligner, nodes[side])->is_open = true;
    for (int i = 0; i < nodes[THEN]->n_inputs; i++) {
        const Tensor *weight = weight_in(input_of(nodes[THEN], i));
        make_common(aligner, inputs_at(nodes, i), depth + 1);
        if (weight && op_has(nodes[THEN]->op, MULTIPLIES))
            aligner->alignment.shared_bytes += weight->bytes;
    }
    Stretch *stretch = add_stretch(aligner, false);
    for (int side = 0; side < N_SIDES; side++)
        put(aligner, stretch, side, nodes[side]);
    place_of(aligner, nodes[THEN])->twin = nodes[ELSE];
}

static void make_common(Aligner *aligner, Pair pair, int depth)
{
    if (is_common(aligner, pair))
        return;
    Node *producers[] = {pair.of[THEN]->producer, pair.of[ELSE]->producer};
    if (depth < MAX_DEPTH && is_within(aligner, pair, OPERANDS_FREE) &&
        output_index(pair.of[THEN]) == output_index(pair.of[ELSE]) &&
        are_alike(aligner, producers, OPERANDS_FREE))
        share(aligner, producers, depth);
    else
        add_fork(aligner, pair);
}

/* A weight that one branch reads more often than the other does not tell which readers to pair. */
static bool is_telling(Aligner *aligner, Value *value)
{
    if (!weight_in(value))
        return false;
    size_t readers[N_SIDES] = {0};
    const Value *sides[] = {value, counterpart(aligner, value)};
    for (int side = 0; side < N_SIDES; side++) {
        FOR_USES (use, sides[side]) {
            job_tick(aligner->job);
            readers[side] += use->user->graph == aligner->branches[side];
        }
    }
    return readers[THEN] == readers[ELSE];
}

/* The operand by whose readers a twin is found: a telling weight if there is one. */
static Value *clue_of(Aligner *aligner, const Node *node, Leeway *leeway)
{
    Value *clue = NULL;
    *leeway = OPERANDS_COMMON;
    for (int i = 0; i < node->n_inputs && *leeway == OPERANDS_COMMON; i++) {
        Value *input = input_of(node, i), *other = counterpart(aligner, input);
        if (other && is_telling(aligner, input))
            *leeway = OPERANDS_COPIED;
        if (other && (*leeway == OPERANDS_COPIED || (!clue && !other->tensor)))
            clue = other;
    }
    return clue;
}

static void seek_twin(Aligner *aligner, Node *node)
{
    Leeway leeway;
    const Value *clue = clue_of(aligner, node, &leeway);
    Node *first = NULL;
    for (const Use *use = clue ? clue->uses : NULL; use; use = use->next) {
        job_tick(aligner->job);
        if (are_alike(aligner, (Node *[]){node, use->user}, leeway) &&
            (!first || use->user->position < first->position))
            first = use->user;
    }
    if (first)
        share(aligner, (Node *[]){node, first}, 0);
}

Alignment align_branches(Job *job, Graph *const branches[N_SIDES])
{
    Aligner aligner = {.job = job, .branches = branches};
    FOR_NODES (node, branches[THEN])
        seek_twin(&aligner, node);
    for (int i = 0; i < branches[THEN]->exit->n_inputs; i++)
        make_common(&aligner, result_at(&aligner, i), 0);
    return aligner.alignment;
}
