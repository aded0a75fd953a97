/* Shapes of operators that read, rearrange or create a shape. */
#include "facts/infer.h"
#include "facts/usual_sizes.h"

static int clamped_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank));
}

void shape_node_range(const Node *node, int *first, int *end)
{
    int rank = MAX(rank_of(input_of(node, 0)), 0);
    *first = clamped_axis(attr_int(node, "start", 0), rank);
    *end = MAX(*first, clamped_axis(attr_int(node, "end", rank), rank));
}

void infer_shape(Node *node)
{
    int first, end;
    shape_node_range(node, &first, &end);
    set_facts(node->outputs[0], DT_INT64,
              SHAPE(rank_of(input_of(node, 0)) < 0 ? NULL : number(node, end - first)));
}

void infer_size(Node *node)
{
    set_facts(node->outputs[0], DT_INT64, shape_of_rank(0));
}

/* A size that turns out to be 0 at run time copies the input's instead, unless allowzero is set.
 * That changes nothing where it cannot be 0, or only where the tensor is empty. */
static bool means_itself(const Node *node, const Sym *size, const Sym *count)
{
    return sym_at_least(size, 0) && (attr_int(node, "allowzero", 0) || sym_presumed_nonzero(size) ||
                                     sym_quotient(count, size));
}

/* Sizes that stand on both sides cancel first, as they may be sums that hide the rest. */
static void assume_same_count(Symbols *symbols, Shape a, Shape b)
{
    for (int i = 0; i < a.rank; i++) {
        for (int k = 0; k < b.rank && sym_presumed_nonzero(a.dim[i]); k++) {
            if (sym_equal(a.dim[i], b.dim[k]))
                a.dim[i] = b.dim[k] = sym_int(symbols, 1);
        }
    }
    sym_assume_equal(shape_span(symbols, &a, 0, a.rank), shape_span(symbols, &b, 0, b.rank));
}

/* Rows that are grouped anew at run time, as beams are by their source, are as much work. */
static void estimate_regrouped(const Shape *input, const Shape *known, const Value *result)
{
    if (known->rank != input->rank || known->rank < 3 || known->dim[1] ||
        !sym_surely_nonzero(input->dim[0]) || sym_surely_nonzero(dim_of(result, 0)))
        return;
    for (int axis = 0; axis < 2; axis++)
        usual_size_is(dim_of(result, axis), input->dim[axis]);
}

void infer_reshape(Node *node)
{
    Symbols *symbols = symbols_of(node);
    Shape input = shape_of(input_of(node, 0)), shape = shape_in(input_of(node, 1));
    const Sym *count = shape_span(symbols, &input, 0, input.rank);
    int inferred = -1;
    for (int i = 0; i < shape.rank; i++) {
        const Sym *copied = i < input.rank ? input.dim[i] : NULL;
        if (sym_is(shape.dim[i], -1)) {
            shape.dim[i] = inferred < 0 ? number(node, 1) : NULL;
            inferred = i;
        } else if (sym_is(shape.dim[i], 0) && !attr_int(node, "allowzero", 0)) {
            shape.dim[i] = copied;
        } else if (!sym_equal(shape.dim[i], copied) && !means_itself(node, shape.dim[i], count)) {
            shape.dim[i] = NULL;
        }
    }
    if (inferred >= 0)
        shape.dim[inferred] = sym_quotient(count, shape_span(symbols, &shape, 0, shape.rank));
    set_shape(node, shape);
    estimate_regrouped(&input, &shape, node->outputs[0]);
    assume_same_count(symbols, input, shape_of(node->outputs[0]));
}

void infer_flatten(Node *node)
{
    Shape input = shape_of(input_of(node, 0));
    int64_t given = attr_int(node, "axis", 1);
    int axis = given == input.rank ? input.rank : normal_axis(given, input.rank);
    if (axis < 0)
        set_shape(node, shape_of_rank(2));
    else
        set_shape(node, SHAPE(shape_span(symbols_of(node), &input, 0, axis),
                              shape_span(symbols_of(node), &input, axis, input.rank)));
}

void infer_squeeze(Node *node)
{
    Shape input = shape_of(input_of(node, 0)), shape = shape_of_rank(0);
    Ints axes;
    unsigned dropped;
    ListState state = list_operand(node, "axes", 1, &axes);
    /* Runtimes disagree on what an empty list squeezes. */
    if (state == LIST_UNKNOWN || (state == LIST_KNOWN && !axes.count) ||
        !axis_set(&axes, input.rank, &dropped))
        return;
    for (int i = 0; i < input.rank; i++) {
        const Sym *size = input.dim[i];
        if (dropped >> i & 1)
            sym_assume_equal(size, number(node, 1));
        else if (state == LIST_KNOWN || sym_at_least(size, 2) || sym_is(size, 0))
            shape_append(&shape, size);
        else if (!sym_is(size, 1))
            return;
    }
    set_shape(node, shape);
}

void infer_unsqueeze(Node *node)
{
    Shape input = shape_of(input_of(node, 0));
    Ints axes;
    unsigned added;
    if (input.rank < 0 || list_operand(node, "axes", 1, &axes) != LIST_KNOWN)
        return;
    Shape shape = shape_of_rank(input.rank + axes.count);
    if (!axis_set(&axes, shape.rank, &added))
        return;
    for (int i = 0, from = 0; i < shape.rank; i++)
        shape.dim[i] = added >> i & 1 ? number(node, 1) : input.dim[from++];
    set_shape(node, shape);
}

void infer_transpose(Node *node)
{
    Shape input = shape_of(input_of(node, 0)), shape = input;
    int perm[MAX_RANK];
    if (!transpose_perm(node, perm))
        return;
    for (int i = 0; i < input.rank; i++)
        shape.dim[i] = input.dim[perm[i]];
    set_shape(node, shape);
}

void infer_expand(Node *node)
{
    set_shape(node, shape_broadcast(shape_of(input_of(node, 0)), shape_in(input_of(node, 1))));
}

void infer_tile(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = sym_mul(shape.dim[i], content_of(input_of(node, 1), i));
    set_shape(node, shape);
}

void infer_constant_of_shape(Node *node)
{
    const Tensor *fill = attr_tensor(node, "value");
    DType absent = attr_find(node, "value") ? DT_UNKNOWN : DT_FLOAT;
    set_facts(node->outputs[0], fill ? fill->type : absent, shape_in(input_of(node, 0)));
}

void infer_range(Node *node)
{
    const Sym *span = sym_sub(content_of(input_of(node, 1), 0), content_of(input_of(node, 0), 0));
    const Sym *length = NULL;
    int64_t step;
    if (sym_to_int(content_of(input_of(node, RANGE_STEP), 0), &step) && step && step != INT64_MIN) {
        int64_t stride = step < 0 ? -step : step;
        length = sym_floor_div(sym_plus(sym_times(span, step < 0 ? -1 : 1), stride - 1), stride);
    }
    set_shape(node, SHAPE(sym_max(length, number(node, 0))));
    if (!length)
        usual_size_is(dim_of(node->outputs[0], 0), span);
}
