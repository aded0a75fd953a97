/* Numbers for the free input dimensions. What the facts cannot solve as polynomials, such as a
 * height that must survive three halvings, is a list of demands. The search starts from the
 * wished sizes and moves to the nearest ones that break fewer demands. */
#include <math.h>

#include "facts/symbols.h"
#include "probe/feeds.h"

#define NEARBY 4096 /* sizes that the search tries one by one, in each direction */
#define LONGEST_LENGTH (1 << 20)
#define MAX_STEPS 20000000 /* terms evaluated in one search */
#define MAX_DEPTH 200

/* What such models usually get. */
enum { CLASSIFIED_SIDE = 224, MAPPED_SIDE = 480, LINE_WIDTH = 320, FRAMES = 400 };
enum { SENTENCE_SAMPLES = 48000, CHUNK_SAMPLES = 576 };

/* A small wave or line of text is this many times the wished size. */
enum { SAMPLES_FOR_A_TOKEN = 401, PIXELS_FOR_A_LETTER = 13 };

typedef enum { AXIS_BATCH, AXIS_PAST, AXIS_LENGTH, AXIS_SIDE } AxisKind;

typedef struct {
    uint32_t atom;
    AxisKind kind;
    bool is_new; /* the length of the new tokens */
    bool is_fixed;
    int64_t fixed;
    SignalKind signal;
    int64_t unit;  /* the input's size is this many times the atom */
    int64_t usual; /* of a signal's axis */
} Variable;

typedef struct {
    double value; /* NAN where unknown */
    uint64_t stamp;
    bool is_variable;
} Cell;

struct Sizes {
    Symbols *symbols;
    VEC(Variable) variables;
    Demands demands;
    WantedSizes wanted;
    const Graph *graph;
    Cell *cells; /* by atom */
    size_t n_cells;
    uint64_t stamp, steps;
};

static double evaluate(Sizes *sizes, const Sym *sym, int depth);

static double derive(Sizes *sizes, const Atom *atom, int depth)
{
    if (atom->kind == ATOM_FREE)
        return evaluate(sizes, atom->replacement, depth);
    double a = evaluate(sizes, atom->operands[0], depth);
    double b = evaluate(sizes, atom->operands[1], depth);
    if (isnan(a) || isnan(b))
        return NAN;
    return atom->kind == ATOM_FLOOR_DIV ? floor(a / b)
           : atom->kind == ATOM_MIN     ? fmin(a, b)
                                        : fmax(a, b);
}

static double atom_value(Sizes *sizes, uint32_t id, int depth)
{
    if (id >= sizes->n_cells)
        return NAN;
    Cell *cell = &sizes->cells[id];
    if (!cell->is_variable && cell->stamp != sizes->stamp) {
        *cell = (Cell){NAN, sizes->stamp, false}; /* which ends a cycle of replacements */
        cell->value = derive(sizes, &sizes->symbols->atoms.at[id], depth + 1);
    }
    return cell->value;
}

static double evaluate(Sizes *sizes, const Sym *sym, int depth)
{
    if (!sym || depth > MAX_DEPTH)
        return NAN;
    double sum = 0;
    for (int i = 0; i < sym->n_terms; i++, sizes->steps++) {
        double product = (double)sym->terms[i].coefficient;
        for (int k = 0; k < MAX_DEGREE && sym->terms[i].atoms[k]; k++)
            product *= atom_value(sizes, sym->terms[i].atoms[k], depth);
        sum += product;
    }
    return sum;
}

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

static const Variable *first_of(const Sizes *sizes, AxisKind kind)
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
    const Variable *past = first_of(sizes, AXIS_PAST);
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

static bool breaks(Sizes *sizes, const Demand *demand)
{
    double a = evaluate(sizes, demand->a, 0), b = evaluate(sizes, demand->b, 0);
    return a < b || (a > b && !demand->or_more);
}

bool sizes_meet(Sizes *sizes, const Demand *demand)
{
    return !isnan(evaluate(sizes, demand->a, 0)) && !breaks(sizes, demand);
}

static bool has_signal(const Sizes *sizes)
{
    for (size_t i = 0; i < sizes->variables.count; i++) {
        if (sizes->variables.at[i].signal)
            return true;
    }
    return false;
}

/* A signal of its usual size is as the model gets it, luxuries or not. */
static size_t count_broken(Sizes *sizes)
{
    bool is_frugal = sizes->wanted.signal_share && has_signal(sizes);
    sizes->stamp++;
    job_tick(sizes->symbols->job);
    size_t broken = sizes->wanted.margin && breaks(sizes, sizes->wanted.margin);
    for (size_t i = 0; i < sizes->demands.count; i++) {
        const Demand *demand = &sizes->demands.at[i];
        broken += !(is_frugal && demand->is_luxury) && breaks(sizes, demand);
    }
    return broken;
}

static void assign(Sizes *sizes, size_t first, size_t end, double value)
{
    for (size_t i = first; i < end; i++)
        sizes->cells[sizes->variables.at[i].atom].value = value;
}

/* The nearest above, then for a length ever larger ones, then the nearest below; 0 at the end. */
static int64_t next_candidate(int64_t size, int64_t start, AxisKind kind)
{
    if (size < start)
        return size > start - NEARBY ? size - 1 : 0;
    if (size < start + NEARBY)
        return size + 1;
    return kind == AXIS_LENGTH && size < LONGEST_LENGTH ? size + size / 4 : start - 1;
}

static bool is_margin(const Sizes *sizes, size_t index)
{
    const Demand *margin = sizes->wanted.margin;
    return margin && sym_lone_atom(margin->a) == sizes->variables.at[index].atom;
}

/* Moves a run of variables to one size. Returns the demands still broken. */
static size_t improve(Sizes *sizes, size_t first, size_t end, size_t broken)
{
    double before[MAX_RANK] = {0}, best = -1;
    for (size_t i = first; i < end; i++)
        before[i - first] = sizes->cells[sizes->variables.at[i].atom].value;
    int64_t start = (int64_t)fmin(fmax(before[0], 1), LONGEST_LENGTH);
    for (int64_t size = start; size && broken && sizes->steps < MAX_STEPS;
         size = next_candidate(size, start, sizes->variables.at[first].kind)) {
        assign(sizes, first, end, (double)size);
        size_t now = count_broken(sizes);
        bool keeps_margin = !is_margin(sizes, first) || !breaks(sizes, sizes->wanted.margin);
        if (now < broken && keeps_margin) {
            best = (double)size;
            broken = now;
        }
    }
    for (size_t i = first; i < end; i++)
        assign(sizes, i, i + 1, best < 0 ? before[i - first] : best);
    return broken;
}

static bool is_side(const Sizes *sizes, size_t index)
{
    return index < sizes->variables.count && sizes->variables.at[index].kind == AXIS_SIDE;
}

static bool tells_lengths_apart(const Sizes *sizes)
{
    for (size_t i = 0; i < sizes->variables.count; i++) {
        if (sizes->variables.at[i].is_new)
            return true;
    }
    return sizes_have_cache(sizes);
}

static int64_t wish_for(const Sizes *sizes, size_t index, int64_t by_kind)
{
    const Variable *variable = &sizes->variables.at[index];
    int64_t bound;
    if (variable->is_fixed)
        return variable->fixed;
    if (is_margin(sizes, index) && sym_to_int(sizes->wanted.margin->b, &bound))
        return bound;
    if (variable->signal && sizes->wanted.signal_share)
        return variable->usual / sizes->wanted.signal_share;
    return by_kind * (variable->signal == SIGNAL_WAVE ? SAMPLES_FOR_A_TOKEN
                      : variable->usual == LINE_WIDTH ? PIXELS_FOR_A_LETTER
                                                      : 1);
}

/* A size of less than a frame still gives counts that differ. */
static int64_t in_units(const Sizes *sizes, size_t index, int64_t size)
{
    const int64_t few = 3;
    int64_t unit = sizes->variables.at[index].unit;
    return unit == 1 || is_margin(sizes, index) ? size : MAX(size / unit, 1 + size % few);
}

/* The new tokens get the wished length, and other lengths larger ones. */
static void grant(Sizes *sizes, WantedSizes wanted)
{
    int64_t next[] = {[AXIS_BATCH] = wanted.batch,
                      [AXIS_PAST] = wanted.past,
                      [AXIS_LENGTH] =
                          wanted.length + (tells_lengths_apart(sizes) ? wanted.spread : 0),
                      [AXIS_SIDE] = wanted.side};
    int64_t next_new = wanted.length;
    for (size_t i = 0; i < sizes->variables.count; i++) {
        Variable variable = sizes->variables.at[i];
        const Atom *atom = &sizes->symbols->atoms.at[variable.atom];
        int64_t *size = variable.is_new ? &next_new : &next[variable.kind];
        Number wished = (Number)in_units(sizes, i, wish_for(sizes, i, *size));
        assign(sizes, i, i + 1, (double)MIN(MAX(wished, atom->low), atom->high));
        *size +=
            variable.kind >= AXIS_LENGTH && !(variable.is_new && *size == 1) ? wanted.spread : 0;
    }
}

size_t sizes_choose(Sizes *sizes, WantedSizes wanted)
{
    sizes->wanted = wanted;
    grant(sizes, wanted);
    sizes->steps = 0;
    size_t broken = count_broken(sizes), before = SIZE_MAX;
    while (broken && broken < before) {
        before = broken;
        /* A fixed number of patches is met by a square, and by neither side alone. */
        for (size_t i = 0; i < sizes->variables.count; i++) {
            if (is_side(sizes, i) && is_side(sizes, i + 1))
                broken = improve(sizes, i, i + 2, broken);
        }
        for (size_t i = sizes->variables.count; i--;)
            broken = improve(sizes, i, i + 1, broken);
    }
    sizes->stamp++;
    return broken;
}

int64_t sizes_value(Sizes *sizes, const Sym *sym)
{
    double value = evaluate(sizes, sym, 0);
    return value >= 0 && value <= INT32_MAX ? (int64_t)value : -1;
}

bool sizes_have_cache(const Sizes *sizes)
{
    return first_of(sizes, AXIS_PAST) != NULL;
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
    return !first_of(sizes, AXIS_PAST) && !first_of(sizes, AXIS_LENGTH) &&
           !first_of(sizes, AXIS_SIDE);
}

static int64_t value_of(Sizes *sizes, const Variable *variable, int64_t least)
{
    if (!variable)
        return least;
    const Sym *size = sym_times(sym_of_atom(sizes->symbols, variable->atom), variable->unit);
    return MAX(sizes_value(sizes, size), least);
}

int64_t sizes_past(Sizes *sizes)
{
    return value_of(sizes, first_of(sizes, AXIS_PAST), 0);
}

int64_t sizes_length(Sizes *sizes)
{
    return value_of(sizes, first_of(sizes, AXIS_LENGTH), 1);
}

uint64_t sizes_positions(Sizes *sizes)
{
    const Variable *length = tells_lengths_apart(sizes) ? NULL : first_of(sizes, AXIS_LENGTH);
    for (size_t i = sizes->variables.count; i--;)
        length = sizes->variables.at[i].is_new ? &sizes->variables.at[i] : length;
    double positions = (double)value_of(sizes, first_of(sizes, AXIS_BATCH), 1) *
                       (double)value_of(sizes, length, 1);
    /* Beside tokens and without convolutions, what looks like a side is the length of a cache. */
    bool has_sides = !length || sizes->graph->model->n_nodes_of[OP_Conv];
    for (size_t i = 0, sides = 0; has_sides && i < sizes->variables.count && sides < 2; i++) {
        sides += is_side(sizes, i);
        positions *= is_side(sizes, i) ? (double)value_of(sizes, &sizes->variables.at[i], 1) : 1;
    }
    return (uint64_t)fmin(positions, UINT32_MAX);
}

double sizes_largest_value(Sizes *sizes)
{
    double largest = 0;
    FOR_NODES (node, sizes->graph) {
        const Value *value = output_of(node, 0);
        double count = 1;
        job_tick(sizes->symbols->job);
        for (int axis = 0; value && static_count(value) < 0 && axis < rank_of(value); axis++)
            count *= fmax(evaluate(sizes, dim_of(value, axis), 0), 1);
        largest = fmax(largest, count);
    }
    return largest;
}
