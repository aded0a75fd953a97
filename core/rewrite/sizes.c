/* Symbolic sizes at run time.
 *
 * Each size is read from the first tensor that has it among those that this very graph reads or
 * makes. First, so that every need for it is one computation and no Shape holds on to a value
 * inside a fusion; this graph, because callers pass dummies for the inputs that a branch ignores.
 */
#include "rewrite/staging.h"

typedef struct {
    Value *value;
    int axis;
} Holder;

static bool is_alive(const Holder *holder)
{
    return holder && !(holder->value->producer && holder->value->producer->removed);
}

static bool gives_way(const Holder *holder, const Value *value)
{
    return !is_alive(holder) || (holder->value != value && !value->producer &&
                                 has_unchecked_sizes(holder->value) && !has_unchecked_sizes(value));
}

void offer_sizes(Match *m, Value *value)
{
    int64_t known;
    for (int axis = 0; value && !value->tensor && axis < rank_of(value); axis++) {
        const Sym *size = dim_of(value, axis);
        if (sym_to_int(size, &known))
            continue;
        void **slot = map_pointer_slot(m->job, m->staging->holders, size);
        if (gives_way(*slot, value))
            *slot = CLONE(m->job, (&(Holder){value, axis}));
    }
}

static const Holder *holder_of(const Match *m, const Sym *size)
{
    const Holder *holder = map_pointer_get(m->staging->holders, size);
    return is_alive(holder) && sym_equal(dim_of(holder->value, holder->axis), size) ? holder : NULL;
}

static bool has_all_atoms(const Match *m, const Sym *size)
{
    for (int i = 0; i < size->n_terms; i++) {
        for (int k = 0; k < MAX_DEGREE && size->terms[i].atoms[k]; k++) {
            if (!holder_of(m, sym_of_atom(m->model->symbols, size->terms[i].atoms[k])))
                return false;
        }
    }
    return true;
}

bool can_emit_size(const Match *m, const Sym *size)
{
    size = sym_resolve(size);
    return size && (holder_of(m, size) || has_all_atoms(m, size));
}

static bool is_claimed(const Match *m, const Value *value)
{
    for (size_t i = 0; i < m->staging->claimed.count; i++) {
        if (m->staging->claimed.at[i] == value->producer)
            return true;
    }
    return false;
}

/* Where a mask may have more rows than the scores, only a value inside the fusion has the size that
 * the two are broadcast to. It is the larger one. */
static bool is_larger_of(const Match *m, const Sym *size, const Sym *sides[2])
{
    const Holder *holder = holder_of(m, size);
    bool found = holder && sym_is_broadcast(size, sides) && is_claimed(m, holder->value) &&
                 m->model->opset >= 12; /* before which Max takes no integers */
    for (int i = 0; found && i < 2; i++)
        found = sym_surely_nonzero(sides[i]) && holder_of(m, sides[i]);
    return found;
}

/* past+seq is better computed from the inputs than read from the Concat that a fusion replaces. */
static const Holder *best_holder(const Match *m, const Sym *size)
{
    const Holder *holder = is_larger_of(m, size, (const Sym *[2]){0}) ? NULL : holder_of(m, size);
    bool is_inner = holder && holder->value->producer && holder->value->graph == m->root->graph;
    return is_inner && !sym_lone_atom(size) && has_all_atoms(m, size) ? NULL : holder;
}

static Value *whole_number(Match *m, int64_t value, int rank)
{
    return rank ? constant_ints(m, 1, &value) : constant_scalar(m, DT_INT64, value);
}

static Value *read_size(Match *m, const Holder *holder, int rank)
{
    Value *shape = emit(m, OP_Shape, IN(holder->value), NO_ATTRS);
    if (rank == 1 && rank_of(holder->value) == 1)
        return shape;
    return emit(m, OP_Gather, IN(shape, whole_number(m, holder->axis, rank)), NO_ATTRS);
}

static Value *emit_atom(Match *m, const Sym *atom, int rank)
{
    const Sym *sides[2];
    if (!is_larger_of(m, atom, sides))
        return read_size(m, holder_of(m, atom), rank);
    Value *first = read_size(m, holder_of(m, sides[0]), rank);
    return emit(m, OP_Max, IN(first, read_size(m, holder_of(m, sides[1]), rank)), NO_ATTRS);
}

static Value *emit_term(Match *m, const Term *term, int rank)
{
    Value *product = NULL;
    for (int k = 0; k < MAX_DEGREE && term->atoms[k]; k++) {
        Value *factor = emit_atom(m, sym_of_atom(m->model->symbols, term->atoms[k]), rank);
        product = product ? emit(m, OP_Mul, IN(product, factor), NO_ATTRS) : factor;
    }
    if (product && term->coefficient == 1)
        return product;
    Value *coefficient = whole_number(m, term->coefficient, rank);
    return product ? emit(m, OP_Mul, IN(product, coefficient), NO_ATTRS) : coefficient;
}

static Value *emit_polynomial(Match *m, const Sym *size, int rank)
{
    if (!can_emit_size(m, size)) {
        decline(m, WHY_SHAPE_UNKNOWN, "the fused form needs the size %s, which no tensor here has",
                sym_format(size));
        spoil(m);
        return whole_number(m, 1, rank);
    }
    const Holder *holder = best_holder(m, size);
    if (holder)
        return read_size(m, holder, rank);
    Value *sum = size->n_terms ? NULL : whole_number(m, 0, rank);
    for (int i = 0; i < size->n_terms; i++) {
        Value *term = emit_term(m, &size->terms[i], rank);
        sum = sum ? emit(m, OP_Add, IN(sum, term), NO_ATTRS) : term;
    }
    return sum;
}

Value *emit_size(Match *m, const Sym *size)
{
    return emit_polynomial(m, sym_resolve(size), 0);
}

/* Emits as one piece the longest run at the front: constants, or sizes of one tensor. */
static Value *emit_run(Match *m, int count, const Sym *const *sizes, int *taken)
{
    int64_t numbers[MAX_CONTENTS];
    int n = 0;
    while (n < count && sym_to_int(sym_resolve(sizes[n]), &numbers[n]))
        n++;
    *taken = MAX(n, 1);
    if (n)
        return constant_ints(m, n, numbers);
    Value *source = NULL;
    bool whole_shape = true;
    for (; n < count && sizes[n]; n++) {
        const Holder *holder = best_holder(m, sym_resolve(sizes[n]));
        if (!holder || (source && holder->value != source))
            break;
        source = holder->value;
        numbers[n] = holder->axis;
        whole_shape &= holder->axis == n;
    }
    if (!source)
        return emit_polynomial(m, sym_resolve(sizes[0]), 1);
    *taken = n;
    Value *shape = emit(m, OP_Shape, IN(source), NO_ATTRS);
    return whole_shape && n == rank_of(source)
               ? shape
               : emit(m, OP_Gather, IN(shape, constant_ints(m, n, numbers)), NO_ATTRS);
}

/* The tensor that holds one of the sizes and has just these as its shape, or NULL. */
static Value *holder_of_all(const Match *m, int count, const Sym *const *sizes)
{
    for (int i = 0; i < count; i++) {
        const Holder *holder = sizes[i] ? best_holder(m, sym_resolve(sizes[i])) : NULL;
        bool same = holder && rank_of(holder->value) == count;
        for (int axis = 0; same && axis < count; axis++)
            same = sym_equal(dim_of(holder->value, axis), sizes[axis]);
        if (same)
            return holder->value;
    }
    return NULL;
}

Value *emit_sizes(Match *m, int count, const Sym *const *sizes)
{
    Value *pieces[MAX_CONTENTS], *whole = holder_of_all(m, count, sizes);
    int n_pieces = 0;
    if (!count || whole)
        return whole ? emit(m, OP_Shape, IN(whole), NO_ATTRS) : constant_ints(m, 0, NULL);
    for (int done = 0, taken; done < count; done += taken)
        pieces[n_pieces++] = emit_run(m, count - done, sizes + done, &taken);
    return n_pieces == 1
               ? pieces[0]
               : emit(m, OP_Concat, (Inputs){n_pieces, pieces}, ATTRS(INT_ATTR("axis", 0)));
}
