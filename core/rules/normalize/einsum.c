/* Einsum(x, constant W)  =>  MatMul(x, W as a matrix), between the views that its axes need
 * The runtime then lays W out once rather than in every run, and the other rules see a projection.
 */
#include "facts/equation.h"
#include "rules/rules.h"

/* x is brought to [rows..., inner], and W to [inner, columns]. */
typedef struct {
    Value *x, *weights;
    const char *of_x, *of_weights, *of_result;
    Labels rows, inner, columns;
} Contraction;

static void append(Labels labels, char label)
{
    labels[strlen(labels)] = label;
}

static void join(Labels joined, const Labels first, const char *second)
{
    memcpy(joined, first, sizeof(Labels));
    for (; *second; second++)
        append(joined, *second);
}

/* False where W differs from row to row, or either side is broadcast along a summed axis. */
static bool sort_labels(Contraction *c)
{
    for (int axis = 0; c->of_x[axis]; axis++) {
        int shared = label_axis(c->of_weights, c->of_x[axis]);
        bool stays = strchr(c->of_result, c->of_x[axis]);
        if (shared >= 0 && (stays ? static_dim(c->weights, shared) != 1
                                  : !sym_equal(dim_of(c->weights, shared), dim_of(c->x, axis))))
            return false;
        append(stays ? c->rows : c->inner, c->of_x[axis]);
    }
    for (const char *label = c->of_result; *label; label++) {
        if (!strchr(c->of_x, *label))
            append(c->columns, *label);
    }
    return *c->rows && *c->inner && *c->columns;
}

/* Of these labels, those on axes of W that are longer than 1. */
static void append_long_axes(const Contraction *c, const char *labels, Labels list)
{
    for (; *labels; labels++) {
        if (static_dim(c->weights, label_axis(c->of_weights, *labels)) != 1)
            append(list, *labels);
    }
}

static int64_t span_in_weights(const Contraction *c, const char *labels)
{
    int64_t size = 1;
    for (; *labels; labels++)
        size *= static_dim(c->weights, label_axis(c->of_weights, *labels));
    return size;
}

/* W with its axes as [inner..., columns...], if swapping two neighbouring runs of them does it. */
static const Tensor *in_matrix_order(const Contraction *c)
{
    Labels stored = {0}, wanted = {0};
    int64_t dims[MAX_RANK];
    append_long_axes(c, c->of_weights, stored);
    append_long_axes(c, c->inner, wanted);
    append_long_axes(c, c->columns, wanted);
    int rank = (int)strlen(stored), first = 0, end = rank;
    while (first < end && stored[first] == wanted[first])
        first++;
    while (first < end && stored[end - 1] == wanted[end - 1])
        end--;
    if (first == end)
        return c->weights->tensor;
    int middle = label_axis(stored, wanted[first]);
    for (int i = 0; i < end - first; i++) {
        if (wanted[first + i] != stored[first + (middle - first + i) % (end - first)])
            return NULL;
    }
    for (int i = 0; i < rank; i++)
        dims[i] = static_dim(c->weights, label_axis(c->of_weights, stored[i]));
    return tensor_swap_axes(tensor_reshape(c->weights->tensor, rank, dims), first, middle, end);
}

/* Layers that share W share the matrix too; any other user would keep a second copy. */
static bool is_read_alike(const Value *weights, const Node *einsum)
{
    FOR_USES (use, weights) {
        if (use->user->op != OP_Einsum || !attrs_equal(use->user, einsum))
            return false;
    }
    return true;
}

/* Transposes a view from one order of labels to another. */
static bool reorder(View *view, const char *from, const char *to)
{
    int perm[MAX_RANK];
    for (int i = 0; to[i]; i++)
        perm[i] = label_axis(from, to[i]);
    return view_transpose(view, perm);
}

static Value *emit_rows(Match *m, const Contraction *c, int64_t width)
{
    Labels order;
    View view;
    join(order, c->rows, c->inner);
    if (!view_start(m->model->symbols, c->x, &view) || !reorder(&view, c->of_x, order))
        return NULL;
    Shape shape = view.shape;
    shape.rank = (int)strlen(c->rows);
    shape.dim[shape.rank++] = size_of(m, width);
    view_reshape(&view, shape);
    return emit_view(m, &view);
}

static bool replace_result(Match *m, const Contraction *c, Value *product)
{
    Labels order;
    View view;
    join(order, c->rows, c->columns);
    Shape shape = shape_of(result_of(m));
    for (int i = 0; order[i]; i++)
        shape.dim[i] = dim_of(result_of(m), label_axis(c->of_result, order[i]));
    if (!view_start(m->model->symbols, product, &view))
        return false;
    view_reshape(&view, shape);
    return reorder(&view, order, c->of_result) && replace(m, result_of(m), emit_view(m, &view));
}

static bool rewrite(Match *m)
{
    const Node *einsum = m->root;
    Equation equation;
    if (!equation_of(einsum, &equation) || !is_plain_product(einsum, &equation))
        return false;
    int side = input_of(einsum, 1)->tensor != NULL;
    Contraction c = {.x = input_of(einsum, !side),
                     .weights = input_of(einsum, side),
                     .of_x = equation.operand[!side],
                     .of_weights = equation.operand[side],
                     .of_result = equation.result};
    const Tensor *weights = c.weights->tensor;
    if (!weights || !tensor_can_derive(weights) || !dtype_is_float(weights->type) ||
        !sort_labels(&c))
        return false;
    const int64_t dims[] = {span_in_weights(&c, c.inner), span_in_weights(&c, c.columns)};
    const Tensor *ordered = in_matrix_order(&c);
    if (!ordered)
        return decline(m, WHY_SHAPE, "no single transposition makes a matrix of '%.200s'",
                       value_label(c.weights));
    const Tensor *matrix = tensor_reshape(ordered, 2, dims);
    if (matrix != weights && !is_read_alike(c.weights, einsum))
        return decline(m, WHY_SHARED_VALUE, "'%.200s' has other users, and would be stored twice",
                       value_label(c.weights));
    Value *rows = emit_rows(m, &c, dims[0]);
    return rows &&
           replace_result(m, &c,
                          fused_as(m, emit(m, OP_MatMul, IN(rows, constant(m, matrix)), NO_ATTRS)));
}

const Rule rule_einsum = {
    .name = "einsum",
    .summary = "Replaces an Einsum with a constant weight by a MatMul",
    .stage = STAGE_LOCAL,
    .starts = {OP_Einsum},
    .rewrite = rewrite,
};
