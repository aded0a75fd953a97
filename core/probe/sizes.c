/* Numbers for the free input dimensions. What the facts cannot solve as polynomials, such as a
 * height that must survive three halvings, is a list of demands. The search starts from the
 * wished sizes and moves to the nearest ones that break fewer demands. */
#include <math.h>

#include "probe/variables.h"

#define NEARBY 4096 /* sizes that the search tries one by one, in each direction */
#define LONGEST_LENGTH (1 << 20)
#define MAX_STEPS 20000000 /* terms evaluated in one search */
#define MAX_DEPTH 200

/* A small wave or line of text is this many times the wished size. */
enum { SAMPLES_FOR_A_TOKEN = 401, PIXELS_FOR_A_LETTER = 13 };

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
    if (variable->signal && variable->usual == CLASSIFIED_SIDE && sizes->wanted.whole_pictures)
        return CLASSIFIED_SIDE - by_kind;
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

static int64_t value_of(Sizes *sizes, const Variable *variable, int64_t least)
{
    if (!variable)
        return least;
    const Sym *size = sym_times(sym_of_atom(sizes->symbols, variable->atom), variable->unit);
    return MAX(sizes_value(sizes, size), least);
}

int64_t sizes_past(Sizes *sizes)
{
    return value_of(sizes, first_variable(sizes, AXIS_PAST), 0);
}

int64_t sizes_length(Sizes *sizes)
{
    return value_of(sizes, first_variable(sizes, AXIS_LENGTH), 1);
}

static bool has_filters(const Model *model)
{
    for (Op op = 0; op < OP_COUNT; op++) {
        if (model->n_nodes_of[op] && op_table[op].work == WORK_OF_FILTERS)
            return true;
    }
    return false;
}

uint64_t sizes_positions(Sizes *sizes)
{
    const Variable *length = tells_lengths_apart(sizes) ? NULL : first_variable(sizes, AXIS_LENGTH);
    for (size_t i = sizes->variables.count; i--;)
        length = sizes->variables.at[i].is_new ? &sizes->variables.at[i] : length;
    double positions = (double)value_of(sizes, first_variable(sizes, AXIS_BATCH), 1) *
                       (double)value_of(sizes, length, 1);
    /* Beside tokens and without convolutions, what looks like a side is the length of a cache. */
    bool has_sides = !length || has_filters(sizes->graph->model);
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
