/* x W         =>  MatMulNBits(x, W in blocks of 4 or 8 bits)
 * table[ids]  =>  GatherBlockQuantized(the table likewise, ids) */
#include "rules/precision/dequantized.h"
#include "rules/precision/int4_weights.h"
#include "rules/precision/sites.h"
#include "rules/rules.h"
#include "target/needs.h"

#define INT8_ACTIVATIONS 4 /* the accuracy level at which the CPU has fast kernels */

static Value *store(Match *m, const Matrix *matrix, const Tensor *tensor, const char *suffix)
{
    matrix->listed->bits = int4_weights_of(m, matrix)->format.bits;
    return ledger_store(m, matrix->listed, tensor, suffix);
}

static const Tensor *as_bytes(const Tensor *codes)
{
    const int64_t dims[] = {codes->dims[0], codes->dims[1] / 2};
    return tensor_pack_nibbles(codes, (TensorType){DT_UINT8, 2, dims});
}

static const Tensor *as_uint4(const Tensor *codes)
{
    return tensor_pack_nibbles(codes, (TensorType){DT_UINT4, 2, codes->dims});
}

/* The CPU provider runs a float16 MatMulNBits in float32, behind a Cast of its scales. At the int8
 * level that gives garbage, unless the session's optimizer has folded the Cast. */
static DType kernel_type(const Match *m, const Matrix *matrix)
{
    bool widens = m->target->provider->widens_blocks && matrix->tensor->type == DT_FLOAT16;
    return widens ? DT_FLOAT : matrix->tensor->type;
}

typedef struct {
    Value *codes, *scales, *zeros;
} Stored;

/* A product takes padded lines of bytes. A table for both has its codes as the product's. */
static Stored store_blocks(Match *m, const Matrix *matrix)
{
    const Int4Weights *weights = int4_weights_of(m, matrix);
    BlockFormat format = weights->format;
    format.padded = matrix->is_multiplied;
    Blocks blocks = blocks_of(weights->lines, format);
    if (format.bits == 4) {
        blocks.codes = format.padded ? as_bytes(blocks.codes) : as_uint4(blocks.codes);
        blocks.zeros = format.padded ? as_bytes(blocks.zeros) : as_uint4(blocks.zeros);
    }
    if (!matrix->is_looked_up)
        blocks.codes = tensor_reshape(
            blocks.codes, 3,
            (int64_t[]){matrix->vectors, blocks.scales->dims[1], format.size * format.bits / 8});
    Stored stored = {store(m, matrix, blocks.codes, format.bits == 4 ? ".uint4" : ".uint8"), NULL,
                     NULL};
    stored.scales = store(m, matrix, tensor_cast(blocks.scales, kernel_type(m, matrix)), ".scales");
    stored.zeros = blocks.zeros ? store(m, matrix, blocks.zeros, ".zeros") : NULL;
    return stored;
}

/* For a release that is too old for these blocks. A table and its head go the same way. */
static bool falls_back_to_int8(Match *m, const Matrix *matrix)
{
    bool has_nibbles = int4_weights_of(m, matrix)->format.bits == 4;
    if (has_nibbles && !matrix->is_looked_up)
        return false;
    return m->target->runtime < (has_nibbles ? SINCE_4_BIT_TABLES : SINCE_8_BIT_TABLES) &&
           matrix->tensor->type == DT_FLOAT &&
           provider_has(m->target->provider, OP_MatMulIntegerToFloat);
}

/* The runtime folds the Reshape of a shared table when it loads the model, and takes in the Add. */
static Value *emit_product(Match *m, const Matrix *matrix, Value *x, Value *bias)
{
    if (falls_back_to_int8(m, matrix))
        return int8_operators.product(m, matrix, x, bias);
    const Int4Weights *weights = int4_weights_of(m, matrix);
    BlockFormat format = weights->format;
    Stored stored = store_blocks(m, matrix);
    Value *codes = emit_reshape(m, stored.codes,
                                SHAPE(size_of(m, matrix->vectors), dim_of(stored.scales, 1),
                                      size_of(m, format.size * format.bits / 8)));
    DType type = kernel_type(m, matrix);
    Value *conditioned =
        emit_cast(m, emit_conditioned(m, &weights->conditioning, x, matrix->channels), type);
    note(m, (Note){"bits", .number = format.bits});
    Value *y =
        emit_fused(m, OP_MatMulNBits, IN(conditioned, codes, stored.scales, stored.zeros),
                   ATTRS(INT_ATTR("K", matrix->channels), INT_ATTR("N", matrix->vectors),
                         INT_ATTR("bits", format.bits), INT_ATTR("block_size", format.size),
                         INT_ATTR("accuracy_level", type == DT_FLOAT ? INT8_ACTIVATIONS : 0)),
                   1)
            ->outputs[0];
    y = emit_uncentred(m, &weights->conditioning, x, emit_cast(m, y, matrix->tensor->type));
    return bias ? emit(m, OP_Add, IN(y, bias), NO_ATTRS) : y;
}

static Value *emit_lookup(Match *m, const Matrix *matrix, Value *indices)
{
    if (falls_back_to_int8(m, matrix))
        return int8_operators.lookup(m, matrix, indices);
    const Int4Weights *weights = int4_weights_of(m, matrix);
    BlockFormat format = weights->format;
    Stored stored = store_blocks(m, matrix);
    note(m, (Note){"bits", .number = format.bits});
    Value *vectors = emit_fused(m, OP_GatherBlockQuantized,
                                IN(stored.codes, indices, stored.scales, stored.zeros),
                                ATTRS(INT_ATTR("block_size", format.size),
                                      ATTR_IF(format.bits == 8, INT_ATTR("bits", 8))),
                                1)
                         ->outputs[0];
    if (matrix->is_multiplied && matrix->channels % format.size)
        vectors = emit_slice(m, vectors, -1, size_of(m, 0), size_of(m, matrix->channels));
    return emit_restored(m, &weights->conditioning, emit_cast(m, vectors, matrix->tensor->type),
                         matrix->channels);
}

static bool rewrite(Match *m)
{
    if (!provider_has(m->target->provider, OP_MatMulNBits))
        return rewrite_site(m, &dequantized_int4);
    return rewrite_site(m, &(Operators){emit_product, emit_lookup});
}

const Rule rule_int4 = {
    .name = "int4",
    .summary = "With precision=int4, quantizes weights blockwise to 4 or 8 bits",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT4,
    .rewrite = rewrite,
};
