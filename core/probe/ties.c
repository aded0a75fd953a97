/* The facts keep `batch` and the mask's own batch apart, since either could be 1 and broadcast. A
 * caller makes them equal, and so does a feed. */
#include "facts/symbols.h"
#include "probe/feeds.h"

#define MAX_ROUNDS 16

/* Whether it varies, and depends on input dimensions alone. */
static bool is_input_size(const Map *input_atoms, const Sym *sym)
{
    for (int i = 0; sym && i < sym->n_terms; i++) {
        for (int k = 0; k < MAX_DEGREE && sym->terms[i].atoms[k]; k++) {
            if (!map_pointer_get(input_atoms, sym_of_atom(sym->symbols, sym->terms[i].atoms[k])))
                return false;
        }
    }
    return sym && sym->n_terms && sym->terms[0].atoms[0];
}

static bool tie(const Map *input_atoms, const Sym *a, const Sym *b)
{
    a = sym_resolve(a);
    b = sym_resolve(b);
    if (!is_input_size(input_atoms, a) || !is_input_size(input_atoms, b) || sym_no_larger(a, b) ||
        sym_no_larger(b, a))
        return false;
    uint64_t lessons = symbols_lessons(a->symbols);
    bool learning = symbols_learn(a->symbols, true);
    sym_assume_equal(a, b);
    symbols_learn(a->symbols, learning);
    return symbols_lessons(a->symbols) != lessons;
}

static bool tie_operands(const Map *input_atoms, const Symbols *symbols, AtomKind kind)
{
    bool tied = false;
    for (size_t id = 1; id < symbols->atoms.count; id++) {
        Atom atom = symbols->atoms.at[id];
        job_tick(symbols->job);
        tied |= atom.kind == kind && tie(input_atoms, atom.operands[0], atom.operands[1]);
    }
    return tied;
}

static bool reads_marked(const Node *node, uint64_t mark)
{
    for (int i = 0; node->op != OP_Shape && i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && input->producer && input->producer->visit == mark)
            return true;
    }
    return false;
}

/* The first Softmax of the main graph that the elements of `mask` reach. */
static const Node *masked_softmax(Model *model, const Value *mask)
{
    uint64_t mark = model_new_visit(model);
    FOR_USES (use, mask) {
        if (use->user->op != OP_Shape)
            use->user->visit = mark;
    }
    FOR_NODES (node, model->graph) {
        job_tick(model->job);
        if (reads_marked(node, mark))
            node->visit = mark;
        if (node->visit == mark && node->op == OP_Softmax)
            return node;
    }
    return NULL;
}

/* A mask that is read by index broadcasts against nothing, but is still as long as the keys. */
static bool tie_masks(const Map *input_atoms, Model *model, const FeedInputs *feed_inputs)
{
    bool tied = false;
    for (size_t i = 0; i < feed_inputs->count; i++) {
        const Value *mask = feed_inputs->at[i].value;
        const Node *softmax = feed_inputs->at[i].role == ROLE_MASK && rank_of(mask) >= 2
                                  ? masked_softmax(model, mask)
                                  : NULL;
        tied |= softmax && tie(input_atoms, dim_of(mask, -1), dim_of(softmax->outputs[0], -1));
    }
    return tied;
}

/* The operator also takes a buffer with room to spare, so the facts do not know these. */
static void tie_grouped_attention(Model *model)
{
    uint64_t lessons = symbols_lessons(model->symbols);
    bool learning = symbols_learn(model->symbols, true);
    FOR_NODES (node, model->graph) {
        job_tick(model->job);
        for (int which = 0; node->op == OP_GroupQueryAttention && which < 2; which++) {
            const Value *past = input_of(node, GQA_PAST_KEY + which);
            const Value *total = input_of(node, GQA_TOTAL_LENGTH), *result = output_of(node, 0);
            if (!past || !total || !result || static_dim(past, 2) >= 0 ||
                sym_equal(content_of(total, 0), dim_of(past, 2)))
                continue;
            sym_assume_equal(sym_times(dim_of(past, 3), attr_int(node, "num_heads", 0)),
                             dim_of(result, 2));
            sym_assume_equal(content_of(total, 0), sym_add(dim_of(past, 2), dim_of(result, 1)));
        }
    }
    symbols_learn(model->symbols, learning);
    if (symbols_lessons(model->symbols) != lessons)
        facts_refresh(model);
}

void tie_dimensions(Model *model, const FeedInputs *feed_inputs)
{
    Map input_atoms = {0};
    for (size_t i = 0; i < feed_inputs->count; i++) {
        const Shape *shape = &feed_inputs->at[i].value->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            *map_pointer_slot(model->job, &input_atoms, shape->dim[axis]) = model;
    }
    tie_grouped_attention(model);
    /* The surer kinds go first, as each tie may settle the later ones. */
    for (int round = 0; round < MAX_ROUNDS; round++) {
        if (!tie_operands(&input_atoms, model->symbols, ATOM_BROADCAST) &&
            !tie_masks(&input_atoms, model, feed_inputs) &&
            !tie_operands(&input_atoms, model->symbols, ATOM_MIN))
            return;
        facts_refresh(model);
    }
}
