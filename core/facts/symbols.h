/* The table behind sym.h, for its three source files. */
#ifndef FACTS_SYMBOLS_H
#define FACTS_SYMBOLS_H

#include "facts/sym.h"

typedef enum { ATOM_FREE, ATOM_FLOOR_DIV, ATOM_MIN, ATOM_MAX, ATOM_BROADCAST } AtomKind;

typedef struct {
    AtomKind kind;
    const Sym *operands[2];
    const char *name;
    const Sym *self;

    /* The rest can change, and changes back when a scope is left. */
    const Sym *replacement;
    Number low, high;
    Presumption presumption;
    const Sym *usual; /* what estimates take it for, or NULL */
    bool is_side;     /* of an image, or a factor of one */
    int least_usual;
    int64_t per_input_size; /* an input's size is this many times the atom; or 0 */
} Atom;

typedef struct {
    enum { LESSON_EQUAL, LESSON_POSITIVE } kind;
    const Sym *a, *b;
} Lesson;

typedef struct SymScope {
    struct SymScope *outer;
    uint64_t generation;
    size_t trail_start;
    VEC(Lesson) lessons;
} SymScope;

typedef struct {
    uint32_t id;
    Atom before;
} AtomChange;

enum { SMALLEST_CACHED = -8, CACHED_INTS = 4200 };

struct Symbols {
    Job *job;
    Map polynomials;
    const Sym *ints[CACHED_INTS];
    VEC(Atom) atoms; /* from 1 */
    Map named, keyed;
    VEC(AtomChange) trail;
    SymScope *scope;
    bool learning;
    uint64_t lessons;
    uint64_t epoch;      /* changes with any replacement */
    uint64_t generation; /* changes when the atoms are forgotten */
};

/* Sorts and merges `terms` in place. */
const Sym *sym_from_terms(Symbols *symbols, Term *terms, int count);

Number sym_low(const Sym *sym);
Number sym_high(const Sym *sym);

/* Until symbols_leave, which undoes every edit. */
void symbols_enter_scope(Symbols *symbols, SymScope *scope);

/* The atom, with its present state saved for the end of the scope. */
Atom *atom_edit(Symbols *symbols, uint32_t id);

#endif
