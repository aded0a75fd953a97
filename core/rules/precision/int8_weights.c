#include "rules/precision/int8_weights.h"

#include "target/cost.h"
#include "weights/quantize.h"

/* In a wide matrix, the rotation costs a few percent of the product. */
static bool rotates(Match *m, const Matrix *matrix)
{
    return matrix->is_multiplied &&
           (matrices_of(m)->has_massive_activations ||
            MIN(matrix->channels, matrix->vectors) >= BREAK_EVEN_ROTATED_WIDTH);
}

static Basis choose_basis(Match *m, const Matrix *matrix, Int8Weights *weights)
{
    if (matrix->stays_stored)
        return (Basis){0};
    weights->conditioning = conditioning_for(matrix, rotates(m, matrix));
    Basis basis = weights->conditioning.basis;
    if (basis.rotation || basis.factors || basis.centre || matrix->is_looked_up)
        return basis;
    weights->long_rows = long_rows_of(matrix);
    return (Basis){.factors = weights->long_rows.factors};
}

/* Products take the channels first, and lookups are fastest with them last. A table for both stays
 * as it is stored, and so does a matrix too tall to transpose in strips. */
static void orient(const Matrix *matrix, Int8Weights *weights)
{
    weights->axis = matrix->axis;
    if (!matrix->axis || matrix->is_looked_up)
        return;
    const Tensor *transposed = tensor_transposed(weights->steps);
    if (!tensor_reads_in_slivers(transposed)) {
        weights->steps = transposed;
        weights->axis = 0;
    }
}

const Int8Weights *int8_weights_of(Match *m, const Matrix *matrix)
{
    Int8Weights *weights = MEMO(m->job, m->job_memo, Int8Weights, matrix);
    if (weights->steps)
        return weights;
    const Tensor *based =
        basis_apply(matrix->tensor, matrix->axis, choose_basis(m, matrix, weights));
    weights->scales = quantize_scales(based, matrix->axis, matrix->is_multiplied);
    weights->steps = quantize_matrix(based, matrix->axis, weights->scales);
    orient(matrix, weights);
    return weights;
}

Value *int8_steps(Match *m, const Matrix *matrix)
{
    matrix->listed->bits = 8;
    return ledger_store(m, matrix->listed, int8_weights_of(m, matrix)->steps, ".int8");
}

static Value *emit_transposed_if(Match *m, Value *matrix, bool transposes)
{
    return transposes ? emit_transpose(m, matrix, 2, (int[]){1, 0}) : matrix;
}

/* For a weight that another reader needs in float: it is stored in that type alone. */
static Value *emit_quantized_on_load(Match *m, const Matrix *matrix)
{
    bool transposed = m->root->op == OP_Gemm && attr_int(m->root, "transB", 0);
    const Tensor *zeros = tensor_filled(m, (TensorType){DT_INT8, 1, &matrix->vectors}, 0);
    Value *steps = emit(m, OP_ContribQuantize,
                        IN(emit_cast(m, input_of(m->root, MATMUL_WEIGHTS), DT_FLOAT),
                           int8_scales(m, matrix, 1), constant(m, zeros)),
                        ATTRS(INT_ATTR("axis", !transposed)));
    note(m, (Note){"stored", "float32", 0});
    return emit_transposed_if(m, steps, transposed);
}

/* The runtime folds these nodes when it loads the model. */
Value *emit_int8_matrix(Match *m, const Matrix *matrix)
{
    if (matrix->stays_stored)
        return emit_quantized_on_load(m, matrix);
    return emit_transposed_if(m, int8_steps(m, matrix), int8_weights_of(m, matrix)->axis);
}

Value *int8_scales(Match *m, const Matrix *matrix, float factor)
{
    const Tensor *scales = int8_weights_of(m, matrix)->scales;
    if (factor != 1)
        scales = tensor_scale_rows(scales, constant_scalar(m, DT_FLOAT, factor)->tensor);
    return ledger_store(m, matrix->listed, scales, ".scales");
}
