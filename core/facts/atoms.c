/* Atoms: their making, their bounds, and their replacement by what they are known to equal. */
#include <math.h>

#include "facts/symbols.h"

#define MAX_RESOLVE_DEPTH 64

Symbols *symbols_new(Job *job)
{
    Symbols *symbols = NEW(job, Symbols);
    symbols->job = job;
    symbols_forget(symbols);
    return symbols;
}

void symbols_forget(Symbols *symbols)
{
    symbols->atoms.count = 0;
    PUSH(symbols->job, &symbols->atoms, (Atom){0});
    symbols->named = symbols->keyed = (Map){0};
    symbols->epoch++;
    symbols->generation++;
}

static const Sym *atom_in_slot(Symbols *symbols, void **slot, Atom atom)
{
    if (!*slot) {
        Term term = {1, {(uint32_t)symbols->atoms.count}};
        atom.self = sym_from_terms(symbols, &term, 1);
        atom.high = INFINITY;
        PUSH(symbols->job, &symbols->atoms, atom);
        *slot = (void *)atom.self;
    }
    return *slot;
}

static const Sym *keyed_atom(Symbols *symbols, uintptr_t first, uintptr_t second, Atom atom)
{
    const uintptr_t key[] = {atom.kind, first, second};
    return atom_in_slot(symbols, map_slot(symbols->job, &symbols->keyed, key, sizeof key), atom);
}

const Sym *sym_named(Symbols *symbols, const char *name)
{
    void **slot = map_text_slot(symbols->job, &symbols->named, name);
    return sym_resolve(atom_in_slot(symbols, slot, (Atom){.name = name}));
}

const Sym *sym_opaque(Symbols *symbols, const void *owner, int index)
{
    return sym_resolve(keyed_atom(symbols, (uintptr_t)owner, (uintptr_t)index, (Atom){0}));
}

const Sym *sym_of_atom(Symbols *symbols, uint32_t atom)
{
    return symbols->atoms.at[atom].self;
}

uint32_t sym_lone_atom(const Sym *sym)
{
    bool lone =
        sym && sym->n_terms == 1 && sym->terms[0].coefficient == 1 && !sym->terms[0].atoms[1];
    return lone ? sym->terms[0].atoms[0] : 0;
}

static const Atom *atom_of(const Sym *sym)
{
    return &sym->symbols->atoms.at[sym_lone_atom(sym)];
}

const char *sym_name(const Sym *sym)
{
    return sym ? atom_of(sym)->name : NULL;
}

Atom *atom_edit(Symbols *symbols, uint32_t id)
{
    if (symbols->scope)
        PUSH(symbols->job, &symbols->trail, (AtomChange){id, symbols->atoms.at[id]});
    return &symbols->atoms.at[id];
}

/* An unresolved polynomial is no less true, so it stands in where resolving gives up. */
static const Sym *resolve(const Sym *sym, int depth)
{
    Symbols *symbols = sym->symbols;
    if (sym->epoch == symbols->epoch)
        return sym->resolved;
    const Sym *sum = depth < MAX_RESOLVE_DEPTH ? sym_int(symbols, 0) : NULL;
    for (int i = 0; sum && i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        const Sym *product = sym_int(symbols, term->coefficient);
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
            const Atom *atom = &symbols->atoms.at[term->atoms[k]];
            product = sym_mul(product, atom->replacement ? resolve(atom->replacement, depth + 1)
                                                         : atom->self);
        }
        sum = sym_add(sum, product);
    }
    Sym *cache = (Sym *)sym;
    cache->epoch = symbols->epoch;
    return cache->resolved = sum ? sum : sym;
}

const Sym *sym_resolve(const Sym *sym)
{
    int64_t number;
    return !sym || sym_to_int(sym, &number) ? sym : resolve(sym, 0);
}

static Number extreme(const Sym *sym, bool highest)
{
    Number sum = 0;
    for (int i = 0; i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        Number product = term->coefficient;
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
            const Atom *atom = &sym->symbols->atoms.at[term->atoms[k]];
            Number factor = highest == (term->coefficient > 0) ? atom->high : atom->low;
            product = factor == 0 || product == 0 ? 0 : product * factor;
        }
        sum += product;
    }
    return sum;
}

Number sym_low(const Sym *sym)
{
    return sym ? extreme(sym_resolve(sym), false) : -INFINITY;
}

Number sym_high(const Sym *sym)
{
    return sym ? extreme(sym_resolve(sym), true) : INFINITY;
}

bool sym_equal(const Sym *a, const Sym *b)
{
    return a && b && (a == b || sym_resolve(a) == sym_resolve(b));
}

bool sym_at_least(const Sym *sym, int64_t bound)
{
    return sym_low(sym) >= bound;
}

bool sym_at_most(const Sym *sym, int64_t bound)
{
    return sym_high(sym) <= bound;
}

/* A lower bound, by d * floor(x / d) >= x - (d - 1) for the first term that has this form. It shows
 * that whole tiles cover an axis. */
static const Sym *without_floor(const Sym *sym)
{
    sym = sym_resolve(sym);
    for (int i = 0; sym && i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        const Atom atom = sym->symbols->atoms.at[term->atoms[0]];
        int64_t divisor;
        if (atom.kind != ATOM_FLOOR_DIV || term->atoms[1] || term->coefficient < 0 ||
            !sym_to_int(atom.operands[1], &divisor) || term->coefficient % divisor)
            continue;
        const Sym *least = sym_plus(atom.operands[0], 1 - divisor);
        return sym_add(sym_sub(sym, sym_times(atom.self, term->coefficient)),
                       sym_times(least, term->coefficient / divisor));
    }
    return NULL;
}

bool sym_no_larger(const Sym *a, const Sym *b)
{
    const Sym *excess = sym_sub(b, a);
    if (sym_at_least(excess, 0) || sym_at_least(without_floor(excess), 0))
        return true;
    const Atom *atom = a ? atom_of(a) : NULL;
    return atom && atom->kind == ATOM_MIN &&
           (sym_at_least(sym_sub(b, atom->operands[0]), 0) ||
            sym_at_least(sym_sub(b, atom->operands[1]), 0));
}

Presumption sym_presumption(const Sym *sym)
{
    if (!sym || sym_at_least(sym, 1))
        return sym ? PRESUMED_BATCH : PRESUMED_NOTHING;
    sym = sym_resolve(sym);
    Presumption firmest = PRESUMED_NOTHING;
    for (int i = 0; i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        if (term->coefficient < 0)
            return PRESUMED_NOTHING;
        Presumption weakest = PRESUMED_BATCH;
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
            const Atom *atom = &sym->symbols->atoms.at[term->atoms[k]];
            weakest = atom->low >= 1 ? weakest : MIN(weakest, atom->presumption);
        }
        firmest = MAX(firmest, weakest);
    }
    return firmest;
}

/* The operands' bounds may hold in this scope only, so they are applied as an edit. */
static const Sym *derived_atom(AtomKind kind, const Sym *a, const Sym *b, Number low, Number high)
{
    Symbols *symbols = a->symbols;
    bool swap = kind != ATOM_FLOOR_DIV && (uintptr_t)a > (uintptr_t)b;
    const Sym *sym = keyed_atom(symbols, (uintptr_t)(swap ? b : a), (uintptr_t)(swap ? a : b),
                                (Atom){.kind = kind, .operands = {a, b}});
    Presumption presumed =
        kind == ATOM_FLOOR_DIV ? PRESUMED_NOTHING : MIN(sym_presumption(a), sym_presumption(b));
    const Atom *known = atom_of(sym);
    if (low > known->low || high < known->high || presumed > known->presumption) {
        Atom *atom = atom_edit(symbols, sym_lone_atom(sym));
        atom->low = MAX(atom->low, low);
        atom->high = MIN(atom->high, high);
        atom->presumption = MAX(atom->presumption, presumed);
    }
    return sym_resolve(sym);
}

/* Whole multiples come out, so that (h - 1) / 2 + 1 and (h + 1) / 2 are the same atom. */
const Sym *sym_floor_div(const Sym *sym, int64_t divisor)
{
    if (!sym || divisor <= 0)
        return NULL;
    sym = sym_resolve(sym);
    Term whole[MAX_TERMS], rest[MAX_TERMS];
    for (int i = 0; i < sym->n_terms; i++) {
        int64_t coefficient = sym->terms[i].coefficient, remainder = coefficient % divisor;
        whole[i] = rest[i] = sym->terms[i];
        whole[i].coefficient = coefficient / divisor - (remainder < 0);
        rest[i].coefficient = remainder < 0 ? remainder + divisor : remainder;
    }
    const Sym *quotient = sym_from_terms(sym->symbols, whole, sym->n_terms);
    const Sym *remainder = sym_from_terms(sym->symbols, rest, sym->n_terms);
    if (sym_at_most(remainder, divisor - 1))
        return quotient;
    return sym_add(quotient, derived_atom(ATOM_FLOOR_DIV, remainder, sym_int(sym->symbols, divisor),
                                          floorl(sym_low(remainder) / divisor),
                                          floorl(sym_high(remainder) / divisor)));
}

const Sym *sym_min(const Sym *a, const Sym *b)
{
    a = sym_resolve(a);
    b = sym_resolve(b);
    if (sym_no_larger(a, b) || sym_no_larger(b, a))
        return sym_no_larger(a, b) ? a : b;
    if (!sym_at_least(a, 0) || !sym_at_least(b, 0))
        return NULL;
    return derived_atom(ATOM_MIN, a, b, MIN(sym_low(a), sym_low(b)), MIN(sym_high(a), sym_high(b)));
}

const Sym *sym_max(const Sym *a, const Sym *b)
{
    a = sym_resolve(a);
    b = sym_resolve(b);
    if (sym_no_larger(a, b) || sym_no_larger(b, a))
        return sym_no_larger(a, b) ? b : a;
    if (!a || !b || (!sym_at_least(a, 0) && !sym_at_least(b, 0)))
        return NULL;
    return derived_atom(ATOM_MAX, a, b, MAX(sym_low(a), sym_low(b)), MAX(sym_high(a), sym_high(b)));
}

/* Whether `sym` is a broadcast that `operand` has already been through. */
static bool absorbs(const Sym *sym, const Sym *operand)
{
    const Atom *atom = atom_of(sym);
    return atom->kind == ATOM_BROADCAST &&
           (sym_equal(atom->operands[0], operand) || sym_equal(atom->operands[1], operand));
}

/* Whether `cut` is min(size, n) with n of 2 or more. That is 1 only where `size` is. */
static bool is_cut_of(const Sym *cut, const Sym *size)
{
    const Atom *atom = atom_of(cut);
    for (int i = 0; atom->kind == ATOM_MIN && i < 2; i++) {
        if (sym_equal(atom->operands[i], size) && sym_at_least(atom->operands[!i], 2))
            return true;
    }
    return false;
}

/* Also 4*batch, which may be 0. */
static bool is_never_one(const Sym *size)
{
    return sym_at_least(size, 2) || !size->n_terms ||
           (size->n_terms == 1 && size->terms[0].coefficient > 1);
}

const Sym *sym_broadcast(const Sym *a, const Sym *b)
{
    if (!a || !b)
        return NULL;
    a = sym_resolve(a);
    b = sym_resolve(b);
    if (a == b || sym_is(b, 1) || absorbs(a, b))
        return a;
    if (sym_is(a, 1) || absorbs(b, a))
        return b;
    bool a_is_not_one = is_never_one(a), b_is_not_one = is_never_one(b);
    if ((a_is_not_one && b_is_not_one) || is_cut_of(a, b) || is_cut_of(b, a)) {
        sym_assume_equal(a, b);
        return sym_resolve(is_cut_of(a, b) ? b : a);
    }
    if (a_is_not_one || b_is_not_one)
        return a_is_not_one ? a : b;
    return derived_atom(ATOM_BROADCAST, a, b, MIN(sym_low(a), sym_low(b)), INFINITY);
}

bool sym_is_broadcast(const Sym *sym, const Sym *operands[2])
{
    const Atom *atom = atom_of(sym);
    for (int i = 0; i < 2; i++)
        operands[i] = sym_resolve(atom->operands[i]);
    return atom->kind == ATOM_BROADCAST;
}

const char *sym_format(const Sym *sym)
{
    if (!sym)
        return "?";
    sym = sym_resolve(sym);
    Job *job = sym->symbols->job;
    const char *text = sym->n_terms ? "" : "0";
    for (int i = 0; i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        bool bare = term->coefficient == 1 && term->atoms[0];
        text = job_format(job, "%s%s", text, i && term->coefficient > 0 ? "+" : "");
        if (!bare)
            text = job_format(job, "%s%lld", text, (long long)term->coefficient);
        for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
            const char *name = sym->symbols->atoms.at[term->atoms[k]].name;
            text = job_format(job, "%s%s%.40s", text, bare && !k ? "" : "*", name ? name : "?");
        }
    }
    return text;
}
