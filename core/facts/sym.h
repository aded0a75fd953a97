/* Symbolic integers: polynomials over atoms, such as `4*batch` or `past+seq`.
 *
 * An atom is an unknown integer of at least zero. Polynomials are interned, so equal ones are one
 * pointer. NULL is an integer of which nothing is known; every operation passes it on, and gives
 * it for a result that is too large to keep. */
#ifndef FACTS_SYM_H
#define FACTS_SYM_H

#include "ir/graph.h"

typedef struct Symbols Symbols;

#define MAX_DEGREE 6
#define MAX_TERMS 12

typedef struct {
    int64_t coefficient;
    uint32_t atoms[MAX_DEGREE]; /* descending, padded with 0 */
} Term;

struct Sym {
    Symbols *symbols;
    const Sym *resolved; /* valid during `epoch` */
    uint64_t epoch;
    int n_terms;
    Term terms[]; /* descending, so a constant term is last */
};

static inline bool sym_to_int(const Sym *sym, int64_t *value)
{
    if (!sym || (sym->n_terms && sym->terms[0].atoms[0]))
        return false;
    *value = sym->n_terms ? sym->terms[0].coefficient : 0;
    return true;
}

static inline bool sym_is(const Sym *sym, int64_t value)
{
    int64_t actual;
    return sym_to_int(sym, &actual) && actual == value;
}

/* sym.c: arithmetic. */
const Sym *sym_int(Symbols *symbols, int64_t value);

const Sym *sym_add(const Sym *a, const Sym *b);
const Sym *sym_sub(const Sym *a, const Sym *b);
const Sym *sym_mul(const Sym *a, const Sym *b);
const Sym *sym_plus(const Sym *a, int64_t b);
const Sym *sym_times(const Sym *a, int64_t b);
const Sym *sym_quotient(const Sym *a, const Sym *b); /* NULL unless b divides a as a polynomial */

/* atoms.c: what is known of the atoms. */
Symbols *symbols_new(Job *job);
void symbols_forget(Symbols *symbols); /* every atom; constants stay valid */

/* The same name, or the same owner and index, give the same atom. */
const Sym *sym_named(Symbols *symbols, const char *name);
const Sym *sym_opaque(Symbols *symbols, const void *owner, int index);
const Sym *sym_of_atom(Symbols *symbols, uint32_t atom);
uint32_t sym_lone_atom(const Sym *sym); /* 0 unless it is one atom and no more */
const char *sym_name(const Sym *sym);   /* of a named atom, else NULL */

/* In terms of the atoms that no assumption has replaced. */
const Sym *sym_resolve(const Sym *sym);

/* These are true only where proved. */
bool sym_equal(const Sym *a, const Sym *b);
bool sym_at_least(const Sym *sym, int64_t bound);
bool sym_at_most(const Sym *sym, int64_t bound);
bool sym_no_larger(const Sym *a, const Sym *b);

/* How firmly a size is taken not to be 0 (see presume.c). A length may be that of a memory that a
 * caller leaves empty, so a rule adds no node that fails on one. */
typedef enum { PRESUMED_NOTHING, PRESUMED_LENGTH, PRESUMED_BATCH } Presumption;

/* Of the weakest factor in the firmest term. What is proved counts as a batch. */
Presumption sym_presumption(const Sym *sym);

static inline bool sym_presumed_nonzero(const Sym *sym)
{
    return sym_presumption(sym) != PRESUMED_NOTHING;
}

static inline bool sym_surely_nonzero(const Sym *sym)
{
    return sym_presumption(sym) == PRESUMED_BATCH;
}

const Sym *sym_floor_div(const Sym *sym, int64_t divisor);
const Sym *sym_min(const Sym *a, const Sym *b); /* of sizes */
const Sym *sym_max(const Sym *a, const Sym *b); /* at least one of which is a size */
const Sym *sym_broadcast(const Sym *a, const Sym *b);
bool sym_is_broadcast(const Sym *sym,
                      const Sym *operands[2]); /* of two, either of which may be 1 */

const char *sym_format(const Sym *sym);

/* assume.c: learning from the fact that the original model runs. */
void sym_assume_equal(const Sym *a, const Sym *b);
void sym_assume_positive(const Sym *sym);
void sym_presume(const Sym *sym, Presumption presumption);

/* Assumptions are ignored unless learning is on. Returns the previous setting. */
bool symbols_learn(Symbols *symbols, bool learning);
uint64_t symbols_lessons(const Symbols *symbols); /* grows with each assumption that was news */

/* What is learned inside a body holds only there, and again when it is next entered. */
void symbols_enter(Symbols *symbols, Graph *body);
void symbols_leave(Symbols *symbols);

#endif
