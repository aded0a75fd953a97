#include "facts/usual_sizes.h"

#include <math.h>

#include "facts/symbols.h"

#define MAX_DEPTH 128
#define UNEXPLAINED_SIDE 4 /* one that follows from no input may be that of the deepest layer */
#define LARGEST 1e30       /* so that every sum and product of a few counts is finite */

static double evaluate(UsualSizes *sizes, const Sym *sym, int depth);

static double derive(UsualSizes *sizes, const Atom *atom, int depth)
{
    if (atom->usual)
        return evaluate(sizes, atom->usual, depth);
    double a = evaluate(sizes, atom->operands[0], depth);
    double b = evaluate(sizes, atom->operands[1], depth);
    switch (atom->kind) {
    case ATOM_FLOOR_DIV: return floor(a / fmax(b, 1));
    case ATOM_MIN: return fmin(a, b);
    default: return fmax(a, b);
    }
}

static double free_size(const UsualSizes *sizes, const Atom *atom)
{
    if (atom->presumption == PRESUMED_BATCH)
        return sizes->batch;
    if (atom->is_side && !atom->per_input_size)
        return UNEXPLAINED_SIDE;
    return ceil(fmax(sizes->length, atom->least_usual) / (double)MAX(atom->per_input_size, 1));
}

static double evaluate_atom(UsualSizes *sizes, const Symbols *symbols, uint32_t id, int depth)
{
    const Atom atom = symbols->atoms.at[id];
    bool is_free = atom.kind == ATOM_FREE || atom.per_input_size;
    if ((is_free && !atom.usual) || depth == MAX_DEPTH)
        return free_size(sizes, &atom);
    void **known = map_pointer_slot(symbols->job, &sizes->derived, atom.self);
    if (!*known) {
        double *number = *known = CLONE(symbols->job, &sizes->length); /* which ends a cycle */
        *number = derive(sizes, &atom, depth + 1);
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

void usual_size_is(const Sym *size, const Sym *usual)
{
    if (sym_lone_atom(size) && usual && size != usual)
        atom_edit(size->symbols, sym_lone_atom(size))->usual = usual;
}

void usual_size_is_given(const Sym *size)
{
    size = sym_resolve(size);
    const Term *term = size && size->n_terms == 1 ? &size->terms[0] : NULL;
    if (term && term->atoms[0] && !term->atoms[1] && term->coefficient > 0)
        atom_edit(size->symbols, term->atoms[0])->per_input_size = term->coefficient;
}

static void raise_least(const Sym *size, int least, bool is_side, int depth)
{
    size = depth < MAX_DEPTH ? sym_resolve(size) : NULL;
    for (int i = 0; size && i < size->n_terms; i++) {
        for (int k = 0; k < MAX_DEGREE && size->terms[i].atoms[k]; k++) {
            uint32_t id = size->terms[i].atoms[k];
            const Atom atom = size->symbols->atoms.at[id];
            if (atom.least_usual >= least && atom.is_side >= is_side)
                continue;
            Atom *edited = atom_edit(size->symbols, id);
            edited->least_usual = MAX(atom.least_usual, least);
            edited->is_side |= is_side;
            raise_least(atom.operands[0], least, is_side, depth + 1);
            raise_least(atom.operands[1], least, is_side, depth + 1);
        }
    }
}

void usual_size_is_at_least(const Sym *size, int least)
{
    raise_least(size, least, false, 0);
}

void usual_size_is_side(const Sym *size, int least)
{
    raise_least(size, least, true, 0);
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
