#include "facts/usual_sizes.h"

#include <math.h>

#include "facts/symbols.h"

#define MAX_DEPTH 128
#define LARGEST 1e30 /* so that every sum and product of a few counts is finite */

static double evaluate(UsualSizes *sizes, const Sym *sym, int depth);

static double derive(UsualSizes *sizes, const Atom *atom, int depth)
{
    double a = evaluate(sizes, atom->operands[0], depth);
    double b = evaluate(sizes, atom->operands[1], depth);
    switch (atom->kind) {
    case ATOM_FLOOR_DIV: return floor(a / fmax(b, 1));
    case ATOM_MIN: return fmin(a, b);
    default: return fmax(a, b);
    }
}

static double evaluate_atom(UsualSizes *sizes, const Symbols *symbols, uint32_t id, int depth)
{
    const Atom atom = symbols->atoms.at[id];
    if (atom.is_usually_zero)
        return 0;
    if (atom.kind == ATOM_FREE || depth == MAX_DEPTH)
        return atom.presumption == PRESUMED_BATCH ? sizes->batch : sizes->length;
    void **known = map_pointer_slot(symbols->job, &sizes->derived, atom.self);
    if (!*known) {
        double number = derive(sizes, &atom, depth + 1);
        *known = CLONE(symbols->job, &number);
    }
    return *(const double *)*known;
}

static double evaluate(UsualSizes *sizes, const Sym *sym, int depth)
{
    sym = sym_resolve(sym);
    if (!sym)
        return sizes->length;
    double sum = 0;
    for (const Term *term = sym->terms; term < sym->terms + sym->n_terms; term++) {
        double product = (double)term->coefficient;
        for (int i = 0; i < MAX_DEGREE && term->atoms[i]; i++)
            product *= evaluate_atom(sizes, sym->symbols, term->atoms[i], depth);
        sum += product;
    }
    return MAX(-LARGEST, MIN(sum, LARGEST));
}

void usual_size_is_zero(const Sym *size)
{
    if (sym_lone_atom(size))
        atom_edit(size->symbols, sym_lone_atom(size))->is_usually_zero = true;
}

double usual_size(UsualSizes *sizes, const Sym *size)
{
    int64_t known;
    double number = sym_to_int(size, &known) ? (double)known : evaluate(sizes, size, 0);
    return MAX(number, 0);
}

double usual_count(UsualSizes *sizes, const Value *value)
{
    if (!value || rank_of(value) < 0)
        return 0;
    double count = 1;
    for (int axis = 0; axis < rank_of(value); axis++) {
        count *= usual_size(sizes, value->shape.dim[axis]);
        count = MIN(count, LARGEST);
    }
    return count;
}
