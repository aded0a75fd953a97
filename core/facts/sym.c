/* Polynomial arithmetic. */
#include "facts/symbols.h"

static int compare_monomials(const Term *a, const Term *b)
{
    for (int i = 0; i < MAX_DEGREE; i++) {
        if (a->atoms[i] != b->atoms[i])
            return a->atoms[i] < b->atoms[i] ? -1 : 1;
    }
    return 0;
}

static const Sym *intern(Symbols *symbols, const Term *terms, int count)
{
    size_t size = (size_t)count * sizeof *terms;
    void **slot = map_slot(symbols->job, &symbols->polynomials, terms, size);
    if (!*slot) {
        Sym *sym = job_alloc(symbols->job, 1, sizeof *sym + size);
        sym->symbols = symbols;
        sym->n_terms = count;
        memcpy(sym->terms, terms, size);
        *slot = sym;
    }
    return *slot;
}

const Sym *sym_from_terms(Symbols *symbols, Term *terms, int count)
{
    int sorted = 0, kept = 0;
    for (int i = 0; i < count; i++) {
        Term term = terms[i];
        int at = 0;
        while (at < sorted && compare_monomials(&terms[at], &term) > 0)
            at++;
        if (at == sorted || compare_monomials(&terms[at], &term) != 0) {
            memmove(&terms[at + 1], &terms[at], (size_t)(sorted++ - at) * sizeof term);
            terms[at] = term;
        } else if (__builtin_add_overflow(terms[at].coefficient, term.coefficient,
                                          &terms[at].coefficient)) {
            return NULL;
        }
    }
    for (int i = 0; i < sorted; i++) {
        if (terms[i].coefficient)
            terms[kept++] = terms[i];
    }
    return kept <= MAX_TERMS ? intern(symbols, terms, kept) : NULL;
}

const Sym *sym_int(Symbols *symbols, int64_t value)
{
    bool cached = value >= SMALLEST_CACHED && value < SMALLEST_CACHED + CACHED_INTS;
    if (cached && symbols->ints[value - SMALLEST_CACHED])
        return symbols->ints[value - SMALLEST_CACHED];
    const Sym *sym = intern(symbols, &(Term){.coefficient = value}, value != 0);
    if (cached)
        symbols->ints[value - SMALLEST_CACHED] = sym;
    return sym;
}

const Sym *sym_add(const Sym *a, const Sym *b)
{
    if (!a || !b)
        return NULL;
    if (!a->n_terms || !b->n_terms)
        return a->n_terms ? a : b;
    Term terms[2 * MAX_TERMS];
    memcpy(terms, a->terms, (size_t)a->n_terms * sizeof *terms);
    memcpy(terms + a->n_terms, b->terms, (size_t)b->n_terms * sizeof *terms);
    return sym_from_terms(a->symbols, terms, a->n_terms + b->n_terms);
}

static bool multiply_terms(const Term *a, const Term *b, Term *product)
{
    int i = 0, k = 0;
    for (int at = 0; at < MAX_DEGREE; at++)
        product->atoms[at] = a->atoms[i] >= b->atoms[k] ? a->atoms[i++] : b->atoms[k++];
    bool complete = (i == MAX_DEGREE || !a->atoms[i]) && (k == MAX_DEGREE || !b->atoms[k]);
    return complete &&
           !__builtin_mul_overflow(a->coefficient, b->coefficient, &product->coefficient);
}

const Sym *sym_mul(const Sym *a, const Sym *b)
{
    if (!a || !b)
        return NULL;
    if (sym_is(a, 1) || sym_is(b, 1))
        return sym_is(a, 1) ? b : a;
    int64_t left, right, product;
    if (sym_to_int(a, &left) && sym_to_int(b, &right))
        return __builtin_mul_overflow(left, right, &product) ? NULL : sym_int(a->symbols, product);
    Term terms[MAX_TERMS * MAX_TERMS];
    int count = 0;
    for (int i = 0; i < a->n_terms; i++) {
        for (int k = 0; k < b->n_terms; k++) {
            if (!multiply_terms(&a->terms[i], &b->terms[k], &terms[count++]))
                return NULL;
        }
    }
    return sym_from_terms(a->symbols, terms, count);
}

const Sym *sym_plus(const Sym *a, int64_t b)
{
    return a ? sym_add(a, sym_int(a->symbols, b)) : NULL;
}

const Sym *sym_times(const Sym *a, int64_t b)
{
    return a ? sym_mul(a, sym_int(a->symbols, b)) : NULL;
}

const Sym *sym_sub(const Sym *a, const Sym *b)
{
    return a && a == b ? sym_int(a->symbols, 0) : sym_add(a, sym_times(b, -1));
}

static bool divide_terms(const Term *a, const Term *b, Term *quotient)
{
    if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient)
        return false;
    *quotient = (Term){.coefficient = a->coefficient / b->coefficient};
    int k = 0, kept = 0;
    for (int i = 0; i < MAX_DEGREE && a->atoms[i]; i++) {
        if (a->atoms[i] == b->atoms[k])
            k++;
        else
            quotient->atoms[kept++] = a->atoms[i];
    }
    return k == MAX_DEGREE || !b->atoms[k];
}

/* Long division: the order of terms is lexicographic, so each step removes the leading one. */
const Sym *sym_quotient(const Sym *a, const Sym *b)
{
    if (!a || !b || !b->n_terms)
        return NULL;
    if (a == b || sym_is(b, 1))
        return a == b ? sym_int(a->symbols, 1) : a;
    const Sym *quotient = sym_int(a->symbols, 0);
    while (a && quotient && a->n_terms) {
        Term leading;
        if (!divide_terms(&a->terms[0], &b->terms[0], &leading))
            return NULL;
        const Sym *step = intern(a->symbols, &leading, 1);
        quotient = sym_add(quotient, step);
        a = sym_sub(a, sym_mul(step, b));
    }
    return a ? quotient : NULL;
}
