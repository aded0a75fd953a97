#include "facts/element.h"

#include <math.h>

#include "facts/arithmetic.h"
#include "facts/staircase.h"

/* Every float type counts exactly this far, and rounds larger whole numbers monotonically. */
#define SMALL_WHOLE_NUMBER 128

static const Element unknown;

static Element trace(Probe *probe, Value *value, Index index);

static const Sym *whole(const Probe *probe, int64_t value)
{
    return sym_int(probe->model->symbols, value);
}

static Element of_number(const Probe *probe, Number number)
{
    return (Element){true, number,
                     dtype_holds(DT_INT64, number) ? whole(probe, (int64_t)number) : NULL};
}

static Element of_sym(const Sym *sym)
{
    int64_t known = 0;
    bool is_number = sym_to_int(sym, &known);
    return (Element){is_number, known, sym};
}

static Element either(Element a, Element b)
{
    bool same = a.is_number ? b.is_number && a.number == b.number : sym_equal(a.sym, b.sym);
    return same ? a : unknown;
}

Element element_at(Probe *probe, Value *value, const Shape *shape, const Index *index)
{
    Index own = {0};
    for (int i = 0, shift = shape->rank - rank_of(value); shift >= 0 && i < rank_of(value); i++) {
        if (sym_equal(dim_of(value, i), shape->dim[shift + i]))
            own.at[i] = index->at[shift + i];
    }
    return trace(probe, value, own);
}

/* Picks by the side of the diagonal on which the last two coordinates fall. */
static Element by_diagonal(const Index *index, int rank, const Sym *diagonal, Element below,
                           Element above)
{
    const Sym *excess = NULL;
    if (rank >= 2)
        excess = sym_sub(index->at[rank - 1], sym_add(index->at[rank - 2], diagonal));
    return sym_at_most(excess, 0) ? below : sym_at_least(excess, 1) ? above : either(below, above);
}

static Element of_constant(Probe *probe, const Value *value, const Index *index)
{
    const Staircase *stairs = staircase_of(probe->patterns, value->tensor);
    if (!stairs->found)
        return unknown;
    return by_diagonal(index, rank_of(value), whole(probe, stairs->diagonal),
                       of_number(probe, stairs->below), of_number(probe, stairs->above));
}

static Element of_trilu(Probe *probe, const Node *node, Index index)
{
    const Sym *diagonal = input_of(node, 1) ? content_of(input_of(node, 1), 0) : whole(probe, 0);
    Element kept = trace(probe, input_of(node, 0), index), zero = of_number(probe, 0);
    int rank = rank_of(node->outputs[0]);
    return attr_int(node, "upper", 1)
               ? by_diagonal(&index, rank, sym_plus(diagonal, -1), zero, kept)
               : by_diagonal(&index, rank, diagonal, kept, zero);
}

/* A polynomial in a float tensor survives only a step or a comparison by a small number. */
static bool stays_whole(const Node *node, const Element operands[])
{
    if (!dtype_is_float(input_of(node, 0)->type))
        return true;
    if (node->op == OP_Cast)
        return node->outputs[0]->type == DT_BOOL;
    bool steps = node->op == OP_Add || node->op == OP_Sub || node->outputs[0]->type == DT_BOOL;
    const Element *constant = &operands[!operands[0].is_number];
    return steps && constant->is_number && fabsl(constant->number) < SMALL_WHOLE_NUMBER;
}

static Element of_elementwise(Probe *probe, const Node *node, const Index *index)
{
    const Value *result = node->outputs[0];
    Element operands[MAX_OPERANDS] = {0};
    Number numbers[MAX_OPERANDS] = {0}, number;
    const Sym *syms[MAX_OPERANDS] = {0};
    bool all_numbers = true;
    if (node->n_inputs > MAX_OPERANDS)
        return unknown;
    for (int i = 0; i < node->n_inputs; i++) {
        if (input_of(node, i))
            operands[i] = element_at(probe, input_of(node, i), &result->shape, index);
        numbers[i] = operands[i].number;
        syms[i] = operands[i].sym;
        all_numbers &= operands[i].is_number;
    }
    if (node->op == OP_Where)
        return operands[0].is_number ? operands[numbers[0] != 0 ? 1 : 2]
                                     : either(operands[1], operands[2]);
    if (all_numbers)
        return compute_number(node, numbers, &number) ? of_number(probe, number) : unknown;
    if (!stays_whole(node, operands))
        return unknown;
    return of_sym(node->op == OP_Cast && dtype_is_float(result->type) ? syms[0]
                                                                      : compute_sym(node, syms));
}

/* Finds the coordinates that `flat` is made of, for the axes [first, end) of `shape`. */
static void unflatten(const Probe *probe, const Sym *flat, const Shape *shape, int first, int end,
                      Index *index)
{
    Index found = *index;
    for (int axis = end - 1; axis >= first; axis--) {
        const Sym *size = shape->dim[axis], *digit = NULL;
        if (sym_is(size, 1))
            continue;
        if (sym_is(shape_span(probe->model->symbols, shape, first, axis), 1)) {
            found.at[axis] = flat;
            break;
        }
        for (int i = 0; i < PROBE_AXES && !digit; i++) {
            if (sym_equal(probe->extent[i], size) &&
                sym_quotient(sym_sub(flat, probe->coordinate[i]), size))
                digit = probe->coordinate[i];
        }
        if (!digit)
            return;
        found.at[axis] = digit;
        flat = sym_quotient(sym_sub(flat, digit), size);
    }
    *index = found;
}

/* Pairs up runs of axes of equal size, so that an unknown coordinate spoils only its own run. */
static Element of_reshaped(Probe *probe, const Node *node, const Index *index)
{
    Shape from = shape_of(input_of(node, 0)), to = shape_of(node->outputs[0]);
    Index source = {0};
    const Sym *flat = whole(probe, 0), *size = whole(probe, 1);
    for (int axis = 0, first = 0; axis < to.rank; axis++) {
        flat = sym_add(sym_mul(flat, to.dim[axis]), index->at[axis]);
        size = sym_mul(size, to.dim[axis]);
        for (int end = first; end <= from.rank; end++) {
            if (!sym_equal(shape_span(probe->model->symbols, &from, first, end), size))
                continue;
            unflatten(probe, flat, &from, first, end, &source);
            first = end;
            flat = whole(probe, 0);
            size = whole(probe, 1);
            break;
        }
    }
    return trace(probe, input_of(node, 0), source);
}

static Element of_transposed(Probe *probe, const Node *node, const Index *index)
{
    int perm[MAX_RANK];
    Index source = {0};
    if (!transpose_perm(node, perm))
        return unknown;
    for (int i = 0; i < rank_of(node->outputs[0]); i++)
        source.at[perm[i]] = index->at[i];
    return trace(probe, input_of(node, 0), source);
}

static Element of_slice(Probe *probe, const Node *node, Index index)
{
    SliceAxis axes[MAX_RANK] = {0};
    if (!slice_axes(node, axes))
        return unknown;
    for (int i = 0; i < rank_of(node->outputs[0]); i++)
        index.at[i] = sym_add(axes[i].start, sym_times(index.at[i], axes[i].step));
    return trace(probe, input_of(node, 0), index);
}

/* Every part that the coordinate may fall in must agree. */
static Element of_concat(Probe *probe, const Node *node, Index index)
{
    int axis = normal_axis(attr_int(node, "axis", 0), rank_of(node->outputs[0]));
    Element result = unknown;
    bool first = true;
    for (int i = 0; axis >= 0 && i < node->n_inputs; i++) {
        const Sym *beyond = sym_sub(index.at[axis], dim_of(input_of(node, i), axis));
        if (!sym_at_most(index.at[axis], -1) && !sym_at_least(beyond, 0)) {
            Element part = trace(probe, input_of(node, i), index);
            result = first ? part : either(result, part);
            first = false;
        }
        index.at[axis] = beyond;
    }
    return result;
}

/* A negative index would count from the end. */
static const Sym *picked(Probe *probe, Value *indices, Index index)
{
    const Sym *coordinate = trace(probe, indices, index).sym;
    return sym_at_least(coordinate, 0) ? coordinate : NULL;
}

static Element of_gather(Probe *probe, const Node *node, const Index *index)
{
    Value *data = input_of(node, 0), *indices = input_of(node, 1);
    int axis = normal_axis(attr_int(node, "axis", 0), rank_of(data));
    Index source = *index, within = {0};
    for (int i = 0; i < rank_of(indices); i++)
        within.at[i] = index->at[axis + i];
    for (int i = axis + 1; i < rank_of(data); i++)
        source.at[i] = index->at[i - 1 + rank_of(indices)];
    source.at[axis] = picked(probe, indices, within);
    return trace(probe, data, source);
}

/* Whether each index is a whole set of coordinates. */
static bool picks_elements(const Node *node)
{
    int rank = rank_of(input_of(node, 0));
    return rank > 0 && static_dim(input_of(node, 1), -1) == rank &&
           !attr_int(node, "batch_dims", 0);
}

static Element of_gather_nd(Probe *probe, const Node *node, Index index)
{
    Index source = {0};
    for (int i = 0; picks_elements(node) && i < rank_of(input_of(node, 0)); i++) {
        index.at[rank_of(input_of(node, 1)) - 1] = whole(probe, i);
        source.at[i] = picked(probe, input_of(node, 1), index);
    }
    return trace(probe, input_of(node, 0), source);
}

/* x[...] = y is exported as a ScatterND whose indices list every place in order. */
static Element of_scatter_nd(Probe *probe, const Node *node, Index index)
{
    Value *indices = input_of(node, SCATTER_INDICES), *updates = input_of(node, SCATTER_UPDATES);
    int rank = rank_of(updates);
    if (!picks_elements(node) || !same_shape(updates, node->outputs[0]) ||
        rank_of(indices) != rank + 1 || !attr_is(node, "reduction", "none", "none"))
        return unknown;
    Index any = {0};
    for (int i = 0; i < rank; i++)
        any.at[i] = static_dim(updates, i) == 1 ? whole(probe, 0)
                                                : sym_opaque(probe->model->symbols, node, i);
    for (int i = 0; i < rank; i++) {
        any.at[rank] = whole(probe, i);
        if (!sym_equal(trace(probe, indices, any).sym, any.at[i]))
            return unknown;
    }
    return trace(probe, updates, index);
}

static Element of_node(Probe *probe, const Node *node, Index index)
{
    Number fill;
    switch (node->op) {
    case OP_Expand: return element_at(probe, input_of(node, 0), &node->outputs[0]->shape, &index);
    case OP_ConstantOfShape:
        return uniform_of(node->outputs[0], &fill) ? of_number(probe, fill) : unknown;
    case OP_Range:
        return of_sym(sym_add(content_of(input_of(node, 0), 0),
                              sym_mul(index.at[0], content_of(input_of(node, RANGE_STEP), 0))));
    case OP_Trilu: return of_trilu(probe, node, index);
    case OP_Transpose: return of_transposed(probe, node, &index);
    case OP_Slice: return of_slice(probe, node, index);
    case OP_Concat: return of_concat(probe, node, index);
    case OP_Gather: return of_gather(probe, node, &index);
    case OP_GatherND: return of_gather_nd(probe, node, index);
    case OP_ScatterND: return of_scatter_nd(probe, node, index);
    default:
        if (op_has(node->op, RESHAPES))
            return of_reshaped(probe, node, &index);
        return op_has(node->op, ELEMENTWISE) ? of_elementwise(probe, node, &index) : unknown;
    }
}

static bool is_free_matrix(const Probe *probe, const Value *value, const Index *index)
{
    bool of_kind = probe->free_is_bool ? value->type == DT_BOOL
                                       : value->type == DT_INT64 || value->type == DT_INT32;
    return probe->free_value && rank_of(value) == 2 &&
           (probe->free_matrix ? probe->free_matrix == value : of_kind) &&
           sym_equal(index->at[0], probe->coordinate[0]) &&
           sym_equal(index->at[1], probe->coordinate[PROBE_AXES - 1]);
}

/* Small integer constants that count up, such as a folded Range, are their own coordinate. */
static Element of_contents(const Value *value, const Index *index)
{
    const Sym *flat = NULL, *first = content_of(value, 0);
    for (int i = 0; i < rank_of(value); i++) {
        if (static_dim(value, i) == value->n_contents)
            flat = index->at[i];
    }
    for (int i = 1; i < value->n_contents; i++) {
        if (!sym_equal(content_of(value, i), sym_plus(first, i)))
            return unknown;
    }
    return of_sym(value->n_contents == 1 ? first : sym_add(first, flat));
}

static Element trace(Probe *probe, Value *value, Index index)
{
    if (--probe->budget < 0 || rank_of(value) < 0)
        return unknown;
    for (int i = 0; i < rank_of(value); i++) {
        if (static_dim(value, i) == 1)
            index.at[i] = whole(probe, 0);
    }
    Element element = value->n_contents ? of_contents(value, &index) : unknown;
    if (!element.sym && value->tensor)
        element = of_constant(probe, value, &index);
    else if (!element.sym && value->producer && value->producer->outputs[0] == value)
        element = of_node(probe, value->producer, index);
    if (element.is_number || element.sym || !is_free_matrix(probe, value, &index))
        return element;
    probe->free_matrix = value;
    return of_sym(probe->free_value);
}
