/* Shapes of the operators that go with quantized weights. */
#include "facts/infer.h"

void infer_fused_matmul(Node *node)
{
    static const char *const variants[] = {"transA", "transB", "transBatchA", "transBatchB"};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (attr_int(node, variants[i], 0))
            return;
    }
    infer_matmul(node);
}

void infer_gather_blocks(Node *node)
{
    const Value *codes = input_of(node, BLOCKS_CODES);
    Shape table = shape_of(codes), shape = shape_of(input_of(node, BLOCKS_INDICES));
    bool packs_bytes = codes->type == DT_UINT8 && attr_int(node, "bits", 4) != 8;
    node->outputs[0]->type = input_of(node, BLOCKS_SCALES)->type;
    if (table.rank != 2 || !codes->type || packs_bytes || attr_int(node, "gather_axis", 0))
        return;
    shape_append(&shape, table.dim[1]);
    set_shape(node, shape);
}

void infer_quantized_conv(Node *node)
{
    node->outputs[0]->type = input_of(node, QLINEAR_ZERO)->type;
    set_conv_shape(node, input_of(node, QLINEAR_WEIGHTS));
}

void infer_quantized_matmul(Node *node)
{
    node->outputs[0]->type = input_of(node, QLINEAR_ZERO)->type;
    set_matmul_shape(node, input_of(node, QLINEAR_WEIGHTS));
}

void infer_quantized_gemm(Node *node)
{
    const Value *zero = input_of(node, QGEMM_ZERO);
    node->outputs[0]->type = zero ? zero->type : DT_FLOAT;
    set_gemm_shape(node, input_of(node, QGEMM_WEIGHTS));
}

void infer_quantized_pair(Node *node)
{
    const Value *right = input_of(node, QUANTIZED_RIGHT);
    if (right)
        set_shape(node, shape_broadcast(shape_of(input_of(node, QUANTIZED_LEFT)), shape_of(right)));
}

void infer_quantized_pool(Node *node)
{
    if (!attr_int(node, "channels_last", 0))
        infer_global_pool(node);
}
