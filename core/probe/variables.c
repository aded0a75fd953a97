#include "probe/variables.h"

static void demand_equal(Sizes *sizes, const Sym *a, const Sym *b)
{
    if (a && b && a != b)
        PUSH(sizes->symbols->job, &sizes->demands, (Demand){.a = a, .b = b});
}

/* Whether the replacement is made of free atoms alone, and so does not lead back to the atom. */
static bool is_determined(const Symbols *symbols, const Atom *atom)
{
    const Sym *sym = sym_resolve(atom->replacement);
    for (int i = 0; sym && i < sym->n_terms; i++) {
        for (int k = 0; k < MAX_DEGREE && sym->terms[i].atoms[k]; k++) {
            if (symbols->atoms.at[sym->terms[i].atoms[k]].kind != ATOM_FREE)
                return false;
        }
    }
    return sym != NULL;
}

/* The dimension's own atom; or, where a Reshape cuts it into frames, their count. */
static Variable variable_of(const Sizes *sizes, const Sym *dim)
{
    const Sym *size = sym_resolve(dim);
    const Term *term = size && size->n_terms == 1 ? &size->terms[0] : NULL;
    const Atom *count = term && term->atoms[0] && !term->atoms[1] && term->coefficient > 1
                            ? &sizes->symbols->atoms.at[term->atoms[0]]
                            : NULL;
    return count && count->kind == ATOM_FREE && !count->name
               ? (Variable){.atom = term->atoms[0], .unit = term->coefficient}
               : (Variable){.atom = dim ? sym_lone_atom(dim) : 0, .unit = 1};
}

static void add_variable(Sizes *sizes, const Value *input, int axis)
{
    Variable variable = variable_of(sizes, input->shape.dim[axis]);
    uint32_t id = variable.atom;
    const Atom *atom = &sizes->symbols->atoms.at[id];
    if (!id || sizes->cells[id].is_variable || is_determined(sizes->symbols, atom))
        return;
    bool may_be_empty = !atom->presumption && atom->low < 1 && variable.unit == 1;
    bool is_image = rank_of(input) >= 4 && axis >= rank_of(input) - 3;
    variable.kind = axis == 0      ? AXIS_BATCH
                    : may_be_empty ? AXIS_PAST
                    : is_image     ? AXIS_SIDE
                                   : AXIS_LENGTH;
    sizes->cells[id].is_variable = true;
    PUSH(sizes->symbols->job, &sizes->variables, variable);
}

static void mark_new(Sizes *sizes, const Sym *sym)
{
    sym = sym_resolve(sym);
    for (int i = 0; sym && i < sym->n_terms; i++) {
        for (size_t k = 0; k < sizes->variables.count; k++) {
            Variable *variable = &sizes->variables.at[k];
            job_tick(sizes->symbols->job);
            variable->is_new |=
                variable->kind == AXIS_LENGTH && variable->atom == sym->terms[i].atoms[0];
        }
    }
}

static bool has_term(const Sym *sym, uint32_t atom)
{
    sym = sym_resolve(sym);
    for (int i = 0; sym && i < sym->n_terms; i++) {
        if (sym->terms[i].atoms[0] == atom)
            return true;
    }
    return false;
}

const Variable *first_variable(const Sizes *sizes, AxisKind kind)
{
    for (size_t i = 0; i < sizes->variables.count; i++) {
        if (sizes->variables.at[i].kind == kind)
            return &sizes->variables.at[i];
    }
    return NULL;
}

/* The new tokens are those that have ids, or that an output adds to a cache. */
static void find_new_tokens(Sizes *sizes, const Graph *graph, const FeedInputs *feed_inputs)
{
    const Variable *past = first_variable(sizes, AXIS_PAST);
    for (size_t i = 0; i < feed_inputs->count; i++) {
        if (feed_inputs->at[i].role == ROLE_INDEX)
            mark_new(sizes, dim_of(feed_inputs->at[i].value, -1));
    }
    for (int i = 0; past && i < graph->exit->n_inputs; i++) {
        const Value *output = input_of(graph->exit, i);
        for (int axis = 0; axis < rank_of(output); axis++) {
            if (has_term(dim_of(output, axis), past->atom))
                mark_new(sizes, dim_of(output, axis));
        }
    }
}

/* How many axes of the first output grow with the inputs, its first apart. */
static int growing_axes(const Graph *graph)
{
    const Value *output = input_of(graph->exit, 0);
    int count = 0;
    for (int axis = 1; output && axis < rank_of(output); axis++)
        count += static_dim(output, axis) < 0;
    return count;
}

/* A model that gives one answer and a state for its next run takes sound in short chunks. */
static bool streams(const Graph *graph)
{
    return graph->inputs.count > 1 && graph->exit->n_inputs > 1 && !growing_axes(graph);
}

static int64_t usual_size(const Graph *graph, const FeedInput *feed_input)
{
    Signal signal = feed_input->signal;
    if (signal.kind == SIGNAL_WAVE)
        return streams(graph) ? CHUNK_SAMPLES : SENTENCE_SAMPLES;
    if (signal.kind == SIGNAL_FRAMES)
        return FRAMES;
    if (static_dim(feed_input->value, signal.axis) >= 0 ||
        static_dim(feed_input->value, signal.axis + 1) >= 0)
        return LINE_WIDTH;
    return growing_axes(graph) > 1 ? MAPPED_SIDE : CLASSIFIED_SIDE;
}

static void mark_signal(Sizes *sizes, const FeedInput *feed_input)
{
    Signal signal = feed_input->signal;
    for (int axis = signal.axis; axis <= signal.axis + (signal.kind == SIGNAL_IMAGE); axis++) {
        for (size_t i = 0; i < sizes->variables.count; i++) {
            Variable *variable = &sizes->variables.at[i];
            if (variable->atom != variable_of(sizes, dim_of(feed_input->value, axis)).atom ||
                (variable->kind == AXIS_BATCH && axis > 0))
                continue;
            variable->kind = signal.kind == SIGNAL_IMAGE ? AXIS_SIDE : AXIS_LENGTH;
            variable->signal = signal.kind;
            variable->usual = usual_size(sizes->graph, feed_input);
        }
    }
}

Sizes *sizes_new(Model *model, const FeedInputs *feed_inputs)
{
    Symbols *symbols = model->symbols;
    Sizes *sizes = NEW(model->job, Sizes);
    sizes->symbols = symbols;
    sizes->graph = model->graph;
    sizes->demands = demands_of(model);
    sizes->n_cells = symbols->atoms.count;
    sizes->cells = NEW_ARRAY(model->job, Cell, sizes->n_cells);
    for (size_t i = 0; i < feed_inputs->count; i++) {
        for (int axis = 0; axis < rank_of(feed_inputs->at[i].value); axis++)
            add_variable(sizes, feed_inputs->at[i].value, axis);
    }
    for (size_t i = 0; i < feed_inputs->count; i++) {
        if (feed_inputs->at[i].signal.kind)
            mark_signal(sizes, &feed_inputs->at[i]);
    }
    find_new_tokens(sizes, model->graph, feed_inputs);
    for (size_t id = 1; id < sizes->n_cells; id++) {
        const Atom *atom = &symbols->atoms.at[id];
        if (atom->kind != ATOM_FREE || sizes->cells[id].is_variable)
            demand_equal(sizes, atom->self, atom->replacement);
    }
    return sizes;
}

void sizes_fix(Sizes *sizes, const Sym *dim, int64_t size)
{
    demand_equal(sizes, dim, sym_int(sizes->symbols, size));
    for (size_t i = 0; i < sizes->variables.count; i++) {
        Variable *variable = &sizes->variables.at[i];
        if (variable->atom == sym_lone_atom(dim)) {
            variable->is_fixed = true;
            variable->fixed = size;
        }
    }
}

bool sizes_have_cache(const Sizes *sizes)
{
    return first_variable(sizes, AXIS_PAST) != NULL;
}

bool sizes_have_tokens(const Sizes *sizes)
{
    for (size_t i = 0; i < sizes->variables.count; i++) {
        const Variable *variable = &sizes->variables.at[i];
        if (variable->kind == AXIS_PAST || (variable->kind == AXIS_LENGTH && !variable->signal))
            return true;
    }
    return false;
}

bool sizes_have_only_batches(const Sizes *sizes)
{
    return !first_variable(sizes, AXIS_PAST) && !first_variable(sizes, AXIS_LENGTH) &&
           !first_variable(sizes, AXIS_SIDE);
}
