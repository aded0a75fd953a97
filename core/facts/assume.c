/* Learning about atoms from what operators demand of their operands. */
#include <math.h>

#include "facts/symbols.h"

bool symbols_learn(Symbols *symbols, bool learning)
{
    bool before = symbols->learning;
    symbols->learning = learning;
    return before;
}

uint64_t symbols_lessons(const Symbols *symbols)
{
    return symbols->lessons;
}

static int power_of(const Term *term, uint32_t atom)
{
    int power = 0;
    for (int k = 0; k < MAX_DEGREE; k++)
        power += term->atoms[k] == atom;
    return power;
}

static bool raise_low(const Sym *sym, Number low)
{
    bool linear = sym->n_terms && sym->terms[0].atoms[0] && !sym->terms[0].atoms[1] &&
                  sym->terms[0].coefficient > 0;
    int64_t constant = sym->n_terms == 2 ? sym->terms[1].coefficient : 0;
    if (!linear || (sym->n_terms > 1 && sym->terms[1].atoms[0]) || sym_low(sym) >= low)
        return false;
    uint32_t id = sym->terms[0].atoms[0];
    atom_edit(sym->symbols, id)->low = ceill((low - constant) / sym->terms[0].coefficient);
    const Atom *atom = &sym->symbols->atoms.at[id];
    if (atom->kind == ATOM_FLOOR_DIV)
        raise_low(sym_resolve(atom->operands[0]), atom->low * sym_low(atom->operands[1]));
    return true;
}

/* In a sum with nothing negative, no part exceeds the whole. */
static void lower_high(const Sym *sym, Number high)
{
    for (int i = 0; i < sym->n_terms; i++) {
        if (sym->terms[i].coefficient < 0)
            return;
    }
    for (int i = 0; i < sym->n_terms; i++) {
        const Term *term = &sym->terms[i];
        Number bound = floorl(high / term->coefficient);
        if (term->atoms[0] && !term->atoms[1] &&
            bound < sym->symbols->atoms.at[term->atoms[0]].high)
            atom_edit(sym->symbols, term->atoms[0])->high = bound;
    }
}

void sym_presume(const Sym *sym, Presumption presumption)
{
    uint32_t id = sym_lone_atom(sym);
    if (id && presumption > sym->symbols->atoms.at[id].presumption)
        atom_edit(sym->symbols, id)->presumption = presumption;
}

static void replace_atom(Symbols *symbols, uint32_t id, const Sym *replacement)
{
    Atom before = symbols->atoms.at[id];
    atom_edit(symbols, id)->replacement = replacement;
    symbols->epoch++;
    raise_low(replacement, before.low);
    lower_high(replacement, before.high);
    sym_presume(replacement, before.presumption);
}

/* 4*batch*x = 4*batch*y says that x = y, as long as the batch is not empty. */
static const Sym *without_common_factors(const Sym *zero)
{
    Term leading = zero->terms[0];
    for (int k = 0; k < MAX_DEGREE && leading.atoms[k]; k++) {
        const Sym *factor = sym_of_atom(zero->symbols, leading.atoms[k]);
        const Sym *rest = sym_presumed_nonzero(factor) ? sym_quotient(zero, factor) : NULL;
        if (rest && rest->terms[0].atoms[0])
            zero = rest;
    }
    return zero;
}

/* What the atom of one linear term must be for the polynomial to be zero, or NULL. */
static const Sym *solve_for_term(const Sym *zero, int index)
{
    const Term *term = &zero->terms[index];
    uint32_t id = term->atoms[0];
    if (!id || term->atoms[1] || zero->symbols->atoms.at[id].replacement)
        return NULL;
    for (int i = 0; i < zero->n_terms; i++) {
        if (i != index && power_of(&zero->terms[i], id))
            return NULL;
    }
    const Sym *rest = sym_sub(sym_times(sym_of_atom(zero->symbols, id), term->coefficient), zero);
    return sym_quotient(rest, sym_int(zero->symbols, term->coefficient));
}

/* Replaces the newest atom, so that those of the inputs stay; but total = past + seq goes before
 * past = total - seq, which would hide a sign. */
static bool learn_equal(const Sym *a, const Sym *b)
{
    const Sym *zero = sym_resolve(sym_sub(sym_resolve(a), sym_resolve(b)));
    if (!zero || !zero->n_terms)
        return false;
    zero = without_common_factors(zero);
    for (int i = 0; i < zero->n_terms; i++) {
        const Sym *solution = solve_for_term(zero, i);
        if (solution && sym_at_least(solution, 0)) {
            replace_atom(zero->symbols, zero->terms[i].atoms[0], solution);
            return true;
        }
    }
    return false;
}

static bool apply(Lesson lesson)
{
    return lesson.kind == LESSON_EQUAL ? learn_equal(lesson.a, lesson.b)
                                       : raise_low(sym_resolve(lesson.a), 1);
}

static void learn(Lesson lesson)
{
    Symbols *symbols = lesson.a->symbols;
    if (!symbols->learning || !apply(lesson))
        return;
    symbols->lessons++;
    if (symbols->scope)
        PUSH(symbols->job, &symbols->scope->lessons, lesson);
}

void sym_assume_equal(const Sym *a, const Sym *b)
{
    if (a && b && a != b)
        learn((Lesson){LESSON_EQUAL, a, b});
}

void sym_assume_positive(const Sym *sym)
{
    if (sym)
        learn((Lesson){LESSON_POSITIVE, sym, NULL});
}

void symbols_enter_scope(Symbols *symbols, SymScope *scope)
{
    if (scope->generation != symbols->generation)
        scope->lessons.count = 0;
    scope->generation = symbols->generation;
    scope->outer = symbols->scope;
    scope->trail_start = symbols->trail.count;
    symbols->scope = scope;
    for (size_t i = 0; i < scope->lessons.count; i++)
        apply(scope->lessons.at[i]);
}

void symbols_enter(Symbols *symbols, Graph *body)
{
    if (!body->scope)
        body->scope = NEW(symbols->job, SymScope);
    symbols_enter_scope(symbols, body->scope);
}

void symbols_leave(Symbols *symbols)
{
    while (symbols->trail.count > symbols->scope->trail_start) {
        AtomChange change = POP(&symbols->trail);
        Atom *atom = &symbols->atoms.at[change.id];
        symbols->epoch += atom->replacement != change.before.replacement;
        change.before.usual = atom->usual; /* an estimate is no lesson */
        *atom = change.before;
    }
    symbols->scope = symbols->scope->outer;
}
