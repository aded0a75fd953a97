/* Which sizes of the inputs are presumed not to be 0.
 *
 * The promise leaves out an empty batch or query. It covers an empty cache, a request without
 * images, and a first axis that the graph itself tests for 0. A presumption only ever tells what a
 * Reshape or a Slice means: it is no bound, so no comparison is decided by it. */
#include "facts/arithmetic.h"
#include "facts/infer.h"
#include "facts/symbols.h"

#define MAX_CACHE_DISTANCE 4

/* Whether something is appended to the value, as to a key/value cache, which starts out empty. */
static bool is_cache(const Value *value, int distance)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        job_tick(user->graph->model->job);
        if ((user->op == OP_Concat && user->n_inputs > 1) || role_of(use) == INPUT_CACHE)
            return true;
        bool moves = op_has(user->op, MOVES) || user->op == OP_Cast;
        if (moves && role_of(use) == INPUT_DATA && distance < MAX_CACHE_DISTANCE &&
            is_cache(user->outputs[0], distance + 1))
            return true;
    }
    return false;
}

/* A speech decoder sums the mask of the sound to get each row's length. Exporters name that mask's
 * length as they do that of the encoder's states, which are fewer. */
bool has_unchecked_sizes(const Value *value)
{
    bool is_reduced = false;
    FOR_USES (use, value) {
        if (value->producer || (!op_has(use->user->op, REDUCES) && use->user->op != OP_Shape))
            return false;
        is_reduced |= op_has(use->user->op, REDUCES);
    }
    return is_reduced;
}

Presumptions presumptions_of(const Graph *graph)
{
    Presumption *of_input = NEW_ARRAY(graph->model->job, Presumption, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++)
        of_input[i] = is_cache(graph->inputs.at[i], 0) ? PRESUMED_NOTHING : PRESUMED_BATCH;
    return (Presumptions){graph, of_input};
}

void presumptions_apply(const Presumptions *presumptions)
{
    const ValueList *inputs = &presumptions->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        if (presumptions->of_input[i] == PRESUMED_BATCH)
            sym_presume(dim_of(inputs->at[i], 0), PRESUMED_BATCH);
        for (int axis = 1; presumptions->of_input[i] && axis < rank_of(inputs->at[i]); axis++)
            sym_presume(dim_of(inputs->at[i], axis), PRESUMED_LENGTH);
    }
}

static bool is_threshold(const Node *node)
{
    const Value *result = output_of(node, 0);
    return op_has(node->op, ELEMENTWISE) && result && result->n_contents &&
           node->n_inputs <= MAX_OPERANDS && input_of(node, 0) &&
           input_of(node, 0)->type != DT_BOOL &&
           (result->type == DT_BOOL || node->op == OP_Min || node->op == OP_Max);
}

/* Whether the node's result would be another fact if this atom were at least 1. */
static bool turns_on_zero(const Node *node, const Sym *const operands[], uint32_t id)
{
    Symbols *symbols = symbols_of(node);
    const Sym *proved = compute_sym(node, operands);
    if (symbols->atoms.at[id].low >= 1 || (proved && !sym_lone_atom(proved)))
        return false;
    SymScope supposition = {0};
    symbols_enter_scope(symbols, &supposition);
    atom_edit(symbols, id)->low = 1;
    const Sym *supposed = compute_sym(node, operands);
    symbols_leave(symbols);
    return supposed != proved;
}

/* Adds the atoms in one element's operands that the node tests for 0. */
static void find_tested_in(const Node *node, int element, Map *tested)
{
    const Sym *operands[MAX_OPERANDS] = {0};
    operand_contents(node, element, operands);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        for (int k = 0; operands[i] && k < operands[i]->n_terms; k++) {
            const uint32_t *atoms = operands[i]->terms[k].atoms;
            for (int factor = 0; factor < MAX_DEGREE && atoms[factor]; factor++) {
                const Sym *atom = sym_of_atom(symbols_of(node), atoms[factor]);
                if (turns_on_zero(node, operands, atoms[factor]))
                    *map_pointer_slot(node->graph->model->job, tested, atom) = (void *)atom;
            }
        }
    }
}

static void find_tested(const Graph *graph, Map *tested)
{
    FOR_NODES (node, graph) {
        job_tick(graph->model->job);
        for (int i = 0; is_threshold(node) && i < node->outputs[0]->n_contents; i++)
            find_tested_in(node, i, tested);
        for (int i = 0; i < node->n_bodies; i++)
            find_tested(node->bodies[i], tested);
    }
}

static void mark_factors(bool *marked, const Sym *size)
{
    size = sym_resolve(size);
    for (int k = 0; size && size->n_terms == 1 && k < MAX_DEGREE && size->terms[0].atoms[k]; k++)
        marked[size->terms[0].atoms[k]] = true;
}

/* Sizes that are broadcast against each other stand for one axis, whatever their names. */
static void mark_broadcasts(const Symbols *symbols, bool *marked, size_t id)
{
    const Atom *atom = &symbols->atoms.at[id];
    const Sym *const sizes[] = {atom->self, atom->operands[0], atom->operands[1]};
    bool joins = atom->kind == ATOM_BROADCAST || atom->kind == ATOM_MAX, any = false;
    for (size_t i = 0; joins && i < COUNT_OF(sizes); i++)
        any |= marked[sym_lone_atom(sym_resolve(sizes[i]))];
    for (size_t i = 0; any && i < COUNT_OF(sizes); i++)
        mark_factors(marked, sizes[i]);
}

/* For each atom, whether it counts the rows of the first output. */
static const bool *atoms_of_answer(const Graph *graph)
{
    const Symbols *symbols = graph->model->symbols;
    const Value *answer = input_of(graph->exit, 0);
    bool *marked = NEW_ARRAY(graph->model->job, bool, symbols->atoms.count);
    for (int axis = 0; answer && axis < rank_of(answer); axis++)
        mark_factors(marked, dim_of(answer, axis));
    for (size_t id = symbols->atoms.count; --id;)
        mark_broadcasts(symbols, marked, id);
    for (size_t id = 1; id < symbols->atoms.count; id++)
        mark_broadcasts(symbols, marked, id);
    return marked;
}

/* Whether the first output shows which of the inputs' first axes are the batch. */
static bool shows_batch(const Presumptions *presumptions, const bool *in_answer)
{
    const ValueList *inputs = &presumptions->graph->inputs;
    const Value *answer = input_of(presumptions->graph->exit, 0);
    int64_t fixed = answer ? static_dim(answer, 0) : -1;
    for (size_t i = 0; i < inputs->count; i++) {
        if (presumptions->of_input[i] == PRESUMED_BATCH &&
            (in_answer[sym_lone_atom(dim_of(inputs->at[i], 0))] ||
             (fixed > 0 && static_dim(inputs->at[i], 0) == fixed)))
            return true;
    }
    return false;
}

bool presumptions_narrow(Presumptions *presumptions)
{
    const Graph *graph = presumptions->graph;
    Map tested = {0};
    find_tested(graph, &tested);
    const bool *in_answer = atoms_of_answer(graph);
    bool batch_is_known = shows_batch(presumptions, in_answer), narrowed = false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Sym *size = dim_of(graph->inputs.at[i], 0);
        uint32_t atom = sym_lone_atom(size);
        if (atom && presumptions->of_input[i] == PRESUMED_BATCH &&
            (map_pointer_get(&tested, size) || (batch_is_known && !in_answer[atom]))) {
            presumptions->of_input[i] = PRESUMED_LENGTH;
            narrowed = true;
        }
    }
    return narrowed;
}
