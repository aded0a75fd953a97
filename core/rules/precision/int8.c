/* x W + bias  =>  MatMulIntegerToFloat(x as uint8, W as int8, their scales) + bias
 * table[ids]  =>  steps[ids] * scales[ids]
 * Each row of x gets its own scale at run time. */
#include "rules/precision/activations.h"
#include "rules/precision/dequantized.h"
#include "rules/precision/int8_weights.h"
#include "rules/precision/sites.h"
#include "rules/rules.h"

static Value *emit_sum(Match *m, Value *y, Value *term)
{
    return term ? emit(m, OP_Add, IN(y, term), NO_ATTRS) : y;
}

/* A value of unknown type has that of the matrix. */
static Value *emit_widened(Match *m, const Matrix *matrix, Value *x)
{
    return matrix->type == DT_FLOAT ? x : emit_cast(m, x, DT_FLOAT);
}

static Value *emit_long_rows(Match *m, const LongRows *long_rows, Value *channels)
{
    if (!channels)
        return NULL;
    note(m, (Note){"float_rows", .number = long_rows->rows->dims[0]});
    return emit_float_product(m, channels, long_rows->rows);
}

static Value *emit_product(Match *m, const Matrix *matrix, Value *x, Value *bias)
{
    const Int8Weights *weights = int8_weights_of(m, matrix);
    const LongRows *long_rows = &weights->long_rows;
    x = emit_widened(m, matrix, x);
    Channels channels = long_rows->rows ? long_rows_split(m, long_rows, x) : (Channels){.rest = x};
    Value *rest = emit_conditioned(m, &weights->conditioning, channels.rest, matrix->channels);
    Activations a = quantize_rows(m, rest);
    note(m, (Note){"activation_scale", "row", 0});
    Value *y = emit_fused(m, OP_MatMulIntegerToFloat,
                          IN(a.bytes, emit_int8_matrix(m, matrix), a.scale,
                             int8_scales(m, matrix, a.step), a.zero_point),
                          NO_ATTRS, 1)
                   ->outputs[0];
    y = emit_sum(m, y, emit_long_rows(m, long_rows, channels.apart));
    y = emit_uncentred(m, &weights->conditioning, x, y);
    /* The kernel would scale a bias along with each row. */
    return emit_sum(m, emit_cast(m, y, matrix->type), bias);
}

static Value *emit_lookup(Match *m, const Matrix *matrix, Value *indices)
{
    const Int8Weights *weights = int8_weights_of(m, matrix);
    need_opset(m, 11, "the MatMuls that may share a quantized table");
    Value *steps = fused_as(m, emit(m, OP_Gather, IN(int8_steps(m, matrix), indices),
                                    ATTRS(INT_ATTR("axis", !weights->axis))));
    if (!weights->axis)
        steps = emit_axis_moved(m, steps, 0, rank_of(steps) - 1);
    const Tensor *column = tensor_reshape(weights->scales, 2, (int64_t[]){matrix->vectors, 1});
    Value *scales =
        emit(m, OP_Gather, IN(ledger_store(m, matrix->listed, column, ".row_scales"), indices),
             NO_ATTRS);
    Value *vectors = emit(m, OP_Mul, IN(emit_cast(m, steps, DT_FLOAT), scales), NO_ATTRS);
    return emit_cast(m, emit_restored(m, &weights->conditioning, vectors, matrix->channels),
                     matrix->type);
}

const Operators int8_operators = {emit_product, emit_lookup};

static bool rewrite(Match *m)
{
    if (!provider_has(m->target->provider, OP_MatMulIntegerToFloat))
        return rewrite_site(m, &dequantized_int8);
    return rewrite_site(m, &int8_operators);
}

const Rule rule_int8 = {
    .name = "int8",
    .summary = "With precision=int8, quantizes MatMul, Gemm, Attention and embedding tables",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .rewrite = rewrite,
};
