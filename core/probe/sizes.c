/* Numbers for the free input dimensions. What the facts cannot solve as polynomials, such as a
 * height that must survive three halvings, is a list of demands here. The search starts from the
 * wished sizes and moves to the nearest ones that break fewer demands. */
#include <math.h>

#include "facts/symbols.h"
#include "probe/feeds.h"

#define LARGEST_SIZE 4096
#define MAX_STEPS 20000000 /* terms evaluated in one search */
#define MAX_DEPTH 200

typedef enum { AXIS_BATCH, AXIS_PAST, AXIS_LENGTH, AXIS_SIDE } AxisKind;

typedef struct {
    uint32_t atom;
    AxisKind kind;
    bool is_new; /* the length of the new tokens */
    bool is_fixed;
    int64_t fixed;
} Variable;

typedef struct {
    const Sym *a, *b;
    bool or_more; /* a >= b, not a = b */
} Demand;

typedef struct {
    double value; /* NAN where unknown */
    uint64_t stamp;
    bool is_variable;
} Cell;

struct Sizes {
    Symbols *symbols;
    VEC(Variable) variables;
    VEC(Demand) demands;
    Map demanded;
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

static void demand(Sizes *sizes, const Sym *a, const Sym *b, bool or_more)
{
    const uintptr_t key[] = {(uintptr_t)a, (uintptr_t)b, or_more};
    Job *job = sizes->symbols->job;
    if (!a || !b || a == b)
        return;
    void **known = map_slot(job, &sizes->demanded, key, sizeof key);
    if (!*known)
        PUSH(job, &sizes->demands, (Demand){a, b, or_more});
    *known = sizes;
}

static void demand_no_broadcast(Sizes *sizes, const Value *input, const Value *output)
{
    for (int back = 1; input && back <= rank_of(input); back++) {
        if (!sym_is(dim_of(input, -back), 1))
            demand(sizes, dim_of(input, -back), dim_of(output, -back), false);
    }
}

static const Sym *count_of(Symbols *symbols, const Value *value)
{
    return shape_span(symbols, &value->shape, 0, rank_of(value));
}

static void gather_node_demands(Sizes *sizes, const Node *node)
{
    Symbols *symbols = sizes->symbols;
    const Value *output = output_of(node, 0);
    job_tick(symbols->job);
    for (int i = 0; op_has(node->op, ELEMENTWISE) && i < node->n_inputs; i++)
        demand_no_broadcast(sizes, input_of(node, i), output);
    if (node->op == OP_Reshape)
        demand(sizes, count_of(symbols, input_of(node, 0)), count_of(symbols, output), false);
    /* A window must fit, and one position alone would leave a norm nothing to do. */
    bool slides = node->op == OP_Conv || node->op == OP_MaxPool || node->op == OP_AveragePool;
    for (int axis = 2; slides && axis < rank_of(output); axis++) {
        if (static_dim(output, axis) < 0)
            demand(sizes, dim_of(output, axis), sym_int(symbols, 2), true);
    }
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

static void add_variable(Sizes *sizes, const Value *input, int axis)
{
    uint32_t id = sym_lone_atom(input->shape.dim[axis]);
    const Atom *atom = &sizes->symbols->atoms.at[id];
    if (!id || sizes->cells[id].is_variable || is_determined(sizes->symbols, atom))
        return;
    bool may_be_empty = !atom->presumption && atom->low < 1;
    bool is_image = rank_of(input) >= 4 && axis >= rank_of(input) - 3;
    AxisKind kind = axis == 0      ? AXIS_BATCH
                    : may_be_empty ? AXIS_PAST
                    : is_image     ? AXIS_SIDE
                                   : AXIS_LENGTH;
    sizes->cells[id].is_variable = true;
    PUSH(sizes->symbols->job, &sizes->variables, (Variable){.atom = id, .kind = kind});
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

Sizes *sizes_new(Model *model, const FeedInputs *feed_inputs)
{
    Symbols *symbols = model->symbols;
    Sizes *sizes = NEW(model->job, Sizes);
    sizes->symbols = symbols;
    sizes->n_cells = symbols->atoms.count;
    sizes->cells = NEW_ARRAY(model->job, Cell, sizes->n_cells);
    for (size_t i = 0; i < feed_inputs->count; i++) {
        for (int axis = 0; axis < rank_of(feed_inputs->at[i].value); axis++)
            add_variable(sizes, feed_inputs->at[i].value, axis);
    }
    find_new_tokens(sizes, model->graph, feed_inputs);
    for (size_t id = 1; id < sizes->n_cells; id++) {
        const Atom *atom = &symbols->atoms.at[id];
        if (atom->kind != ATOM_FREE || sizes->cells[id].is_variable)
            demand(sizes, atom->self, atom->replacement, false);
    }
    FOR_NODES (node, model->graph)
        gather_node_demands(sizes, node);
    return sizes;
}

void sizes_fix(Sizes *sizes, const Sym *dim, int64_t size)
{
    demand(sizes, dim, sym_int(sizes->symbols, size), false);
    for (size_t i = 0; i < sizes->variables.count; i++) {
        Variable *variable = &sizes->variables.at[i];
        if (variable->atom == sym_lone_atom(dim)) {
            variable->is_fixed = true;
            variable->fixed = size;
        }
    }
}

static size_t count_broken(Sizes *sizes)
{
    size_t broken = 0;
    sizes->stamp++;
    job_tick(sizes->symbols->job);
    for (size_t i = 0; i < sizes->demands.count; i++) {
        const Demand *demand = &sizes->demands.at[i];
        double a = evaluate(sizes, demand->a, 0), b = evaluate(sizes, demand->b, 0);
        broken += a < b || (a > b && !demand->or_more);
    }
    return broken;
}

static void assign(Sizes *sizes, size_t first, size_t end, double value)
{
    for (size_t i = first; i < end; i++)
        sizes->cells[sizes->variables.at[i].atom].value = value;
}

/* Moves a run of variables to one size, upward for choice. Returns the demands still broken. */
static size_t improve(Sizes *sizes, size_t first, size_t end, size_t broken)
{
    double before[MAX_RANK] = {0}, best = -1;
    for (size_t i = first; i < end; i++)
        before[i - first] = sizes->cells[sizes->variables.at[i].atom].value;
    int start = (int)fmin(fmax(before[0], 1), LARGEST_SIZE), above = LARGEST_SIZE - start;
    for (int i = 0; broken && i < LARGEST_SIZE && sizes->steps < MAX_STEPS; i++) {
        int size = i <= above ? start + i : LARGEST_SIZE - i;
        assign(sizes, first, end, size);
        size_t now = count_broken(sizes);
        best = now < broken ? size : best;
        broken = MIN(now, broken);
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
        Number wished = (Number)(variable.is_fixed ? variable.fixed : *size);
        assign(sizes, i, i + 1, (double)MIN(MAX(wished, atom->low), atom->high));
        *size +=
            variable.kind >= AXIS_LENGTH && !(variable.is_new && *size == 1) ? wanted.spread : 0;
    }
}

void sizes_choose(Sizes *sizes, WantedSizes wanted)
{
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

static int64_t value_of(Sizes *sizes, const Variable *variable, int64_t least)
{
    return variable ? MAX(sizes_value(sizes, sym_of_atom(sizes->symbols, variable->atom)), least)
                    : least;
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
    double side = (double)value_of(sizes, first_of(sizes, AXIS_SIDE), 1);
    double positions = (double)value_of(sizes, first_of(sizes, AXIS_BATCH), 1) *
                       (double)value_of(sizes, length, 1) * side * side;
    return (uint64_t)fmin(positions, UINT32_MAX);
}
