/* Reshape(Reshape(x, [rows, K]) W + b, x's leading axes)  =>  MatMul(x, W) + b
 * The product is a Gemm, or a MatMul as in TensorFlow's Tensordot. The computed target goes, and
 * the bias is free to join the attention, the Gelu or the norm that follows. */
#include "rules/rules.h"

enum { PRODUCT = 1, BIAS };

/* As a vector with one element for each column; NULL if it is none. */
static Value *as_bias(Match *m, Value *bias, const Sym *columns)
{
    const Tensor *tensor = bias->tensor;
    if (!sym_equal(dim_of(bias, -1), columns) || rank_of(bias) == 1)
        return rank_of(bias) == 1 ? bias : NULL;
    bool is_row = tensor && tensor->rank == 2 && tensor->dims[0] == 1 && tensor_can_derive(tensor);
    return is_row ? constant(m, tensor_reshape(tensor, 1, tensor->dims + 1)) : NULL;
}

/* As [K, columns]. A transposed copy must not stand beside the original. */
static Value *matrix_of(Match *m, const Node *product)
{
    Value *weights = input_of(product, GEMM_WEIGHTS);
    if (rank_of(weights) != 2)
        return NULL;
    if (!attr_int(product, "transB", 0))
        return weights;
    bool turns = weights->tensor && weights->n_uses == 1 && tensor_can_derive(weights->tensor);
    return turns ? constant(m, tensor_swap_axes(weights->tensor, 0, 1, 2)) : NULL;
}

static bool is_plain(const Node *product)
{
    return rank_of(input_of(product, GEMM_X)) == 2 && !attr_int(product, "transA", 0) &&
           attr_float(product, "alpha", 1) == 1 &&
           (!input_of(product, GEMM_BIAS) || attr_float(product, "beta", 1) == 1);
}

/* The result's axes before those that the columns went into, if x begins with the same. */
static bool find_rows(const Value *x, const Value *result, const Sym *columns, Shape *rows)
{
    int split = axes_of_row(&result->shape, columns);
    *rows = shape_of(result);
    rows->rank -= split;
    bool same = split && rows->rank >= 2;
    for (int i = 0; same && i < rows->rank; i++)
        same = sym_equal(dim_of(x, i), rows->dim[i]);
    return same;
}

static bool rewrite(Match *m)
{
    const Node *product = m->slot[PRODUCT]->producer,
               *flatten = input_of(product, GEMM_X)->producer;
    const Sym *columns = dim_of(m->slot[PRODUCT], 1);
    Value *result = result_of(m),
          *given = m->slot[BIAS] ? m->slot[BIAS] : input_of(product, GEMM_BIAS);
    Shape rows;
    if (!flatten || !op_has(flatten->op, RESHAPES) || !is_plain(product) ||
        (m->slot[BIAS] && input_of(product, GEMM_BIAS)) ||
        !find_rows(input_of(flatten, 0), result, columns, &rows))
        return false;
    Value *matrix = matrix_of(m, product), *bias = given ? as_bias(m, given, columns) : NULL;
    if (!matrix || (given && !bias) || !same_shape(m->slot[PRODUCT], input_of(m->root, 0)))
        return false;
    rows.dim[rows.rank++] = dim_of(matrix, 0);
    Value *x = emit_reshape(m, input_of(flatten, 0), rows);
    Value *y = fused_as(m, emit(m, OP_MatMul, IN(x, matrix), NO_ATTRS));
    y = bias ? emit(m, OP_Add, IN(y, bias), NO_ATTRS) : y;
    return replace(m, result, emit_reshape(m, y, shape_of(result)));
}

/* clang-format off */
static const Pat product[] = CHOICES(AS(PRODUCT, Gemm, VAR(0)), AS(PRODUCT, MatMul, VAR(0)));
static const Pat biased[]  = CHOICES(ONE_OF(product), OP(Add, ONE_OF(product), VAR(BIAS)));
static const Pat pattern   = OP(Reshape, ONE_OF(biased));
/* clang-format on */

const Rule rule_flat_gemm = {
    .name = "flat-gemm",
    .summary = "Replaces a Gemm or MatMul between two Reshapes by one MatMul",
    .stage = STAGE_LOCAL,
    .starts = {OP_Reshape},
    .pattern = &pattern,
    .rewrite = rewrite,
};
