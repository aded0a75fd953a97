#include "rules/precision/dequantized.h"

#include "rules/precision/int4_weights.h"
#include "weights/quantize.h"

#define OPSET_WITH_AXES 13
#define OPSET_WITH_BLOCKS 21

/* That of the channels. Runtimes look for the node right before its reader, so only a table that is
 * multiplied too is left with a Transpose. */
static int stored_axis(const Matrix *matrix)
{
    return matrix->is_looked_up;
}

static const Tensor *turned_if(bool turns, const Tensor *matrix)
{
    return turns ? tensor_transposed(matrix) : matrix;
}

static Value *finish(Match *m, const Matrix *matrix, Node *node, int bits)
{
    if (matrix->stays_stored) {
        decline(m, WHY_SHARED_VALUE, "another node needs '%.200s' as it is", matrix->listed->name);
        spoil(m);
    }
    matrix->listed->bits = bits;
    note(m, (Note){"bits", .number = bits});
    return emit_cast(m, node->outputs[0], matrix->type);
}

static const Tensor *floats_of(const Matrix *matrix)
{
    return tensor_cast(matrix->tensor, DT_FLOAT);
}

/* Symmetric, with a scale for each vector. */
static Value *emit_bytes(Match *m, const Matrix *matrix)
{
    typedef const Tensor *VectorScales;
    VectorScales *scales = MEMO(m->job, m->job_memo, VectorScales, matrix);
    need_opset(m, OPSET_WITH_AXES, "a DequantizeLinear with a scale for each column");
    if (!*scales)
        *scales = quantize_scales(floats_of(matrix), matrix->axis, false);
    const Tensor *steps = quantize_matrix(floats_of(matrix), matrix->axis, *scales);
    int axis = stored_axis(matrix);
    Value *stored =
        ledger_store(m, matrix->listed, turned_if(axis != matrix->axis, steps), ".int8");
    /* Where ONNX Runtime moves the node, it takes the type from the zero points. */
    const Tensor *zeros = tensor_filled(m, (TensorType){DT_INT8, 1, &matrix->vectors}, 0);
    Node *node = emit_fused(
        m, OP_DequantizeLinear,
        IN(stored, ledger_store(m, matrix->listed, *scales, ".scales"), constant(m, zeros)),
        ATTRS(INT_ATTR("axis", !axis)), 1);
    return finish(m, matrix, node, 8);
}

static Value *store_nibbles(Match *m, const Matrix *matrix, const Tensor *codes, const char *suffix)
{
    return ledger_store(m, matrix->listed,
                        tensor_pack_nibbles(codes, (TensorType){DT_UINT4, 2, codes->dims}), suffix);
}

static bool opset_has_blocks(Match *m)
{
    typedef bool WarnedOfBytes;
    WarnedOfBytes *warned = MEMO(m->job, m->job_memo, WarnedOfBytes, m->model);
    bool has = m->target->opset >= OPSET_WITH_BLOCKS;
    if (!has && !*warned)
        model_warn(m->model, "opset %lld has no 4-bit weights, so all have 8 bits; add opset=%d",
                   (long long)m->target->opset, OPSET_WITH_BLOCKS);
    *warned = true;
    return has;
}

/* The matrices that get 4 bits on the other targets get them here, if their blocks are whole. ONNX
 * Runtime cannot load blocks that are transposed. */
static Value *emit_blocks(Match *m, const Matrix *matrix)
{
    if (!opset_has_blocks(m))
        return emit_bytes(m, matrix);
    BlockFormat format = int4_weights_of(m, matrix)->format;
    if (format.bits != 4 || matrix->channels % format.size ||
        (matrix->is_looked_up && matrix->is_multiplied))
        return emit_bytes(m, matrix);
    Blocks blocks = blocks_of(turned_if(!matrix->axis, floats_of(matrix)), format);
    int axis = stored_axis(matrix);
    Value *codes = store_nibbles(m, matrix, turned_if(!axis, blocks.codes), ".uint4");
    Value *scales = ledger_store(m, matrix->listed, turned_if(!axis, blocks.scales), ".scales");
    Value *zeros = store_nibbles(m, matrix, turned_if(!axis, blocks.zeros), ".zeros");
    Node *node = emit_fused(m, OP_DequantizeLinear, IN(codes, scales, zeros),
                            ATTRS(INT_ATTR("axis", axis), INT_ATTR("block_size", format.size)), 1);
    return finish(m, matrix, node, 4);
}

static Value *emit_product(Match *m, const Matrix *matrix, Value *weights, Value *x, Value *bias)
{
    Value *columns = stored_axis(matrix) ? emit_transpose(m, weights, 2, (int[]){1, 0}) : weights;
    Value *y = emit(m, OP_MatMul, IN(x, columns), NO_ATTRS);
    return bias ? emit(m, OP_Add, IN(y, bias), NO_ATTRS) : y;
}

static Value *product_of_bytes(Match *m, const Matrix *matrix, Value *x, Value *bias)
{
    return emit_product(m, matrix, emit_bytes(m, matrix), x, bias);
}

static Value *lookup_in_bytes(Match *m, const Matrix *matrix, Value *indices)
{
    return emit(m, OP_Gather, IN(emit_bytes(m, matrix), indices), NO_ATTRS);
}

static Value *product_of_blocks(Match *m, const Matrix *matrix, Value *x, Value *bias)
{
    return emit_product(m, matrix, emit_blocks(m, matrix), x, bias);
}

static Value *lookup_in_blocks(Match *m, const Matrix *matrix, Value *indices)
{
    return emit(m, OP_Gather, IN(emit_blocks(m, matrix), indices), NO_ATTRS);
}

const Operators dequantized_int8 = {product_of_bytes, lookup_in_bytes};
const Operators dequantized_int4 = {product_of_blocks, lookup_in_blocks};
