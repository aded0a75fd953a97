#include "rules/precision/expanded.h"

#include <stdlib.h>

#include "rules/precision/digits.h"
#include "rules/precision/matrices.h"
#include "weights/balance.h"
#include "weights/quantize.h"

/* A small layer adds as much error as a large one. So the smallest, up to this share of all the
 * model's weights, get 16 bits. */
#define SIXTEEN_BIT_SHARE 0.25

static int by_size(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The options play no part, so that keeping one layer changes no other. */
static uint64_t least_size_with_8_bits(Match *m)
{
    const Layers *layers = layers_of(m);
    const Matrices *matrices = matrices_of(m);
    uint64_t *sizes = NEW_ARRAY(m->job, uint64_t, layers->count);
    double budget = 0;
    for (size_t i = 0; i < matrices->all.count; i++)
        budget += SIXTEEN_BIT_SHARE * (double)matrices->all.at[i]->listed->tensor->count;
    for (size_t i = 0; i < layers->count; i++) {
        sizes[i] = layers->at[i]->tensor->count;
        budget += SIXTEEN_BIT_SHARE * (double)sizes[i];
    }
    qsort(sizes, layers->count, sizeof *sizes, by_size);
    for (size_t i = 0; i < layers->count; i++) {
        budget -= (double)sizes[i];
        if (budget < 0)
            return sizes[i];
    }
    return UINT64_MAX;
}

static bool gets_16_bits(Match *m, const Layer *layer)
{
    typedef uint64_t LeastWith8Bits;
    LeastWith8Bits *least = MEMO(m->job, m->job_memo, LeastWith8Bits, m->model);
    if (!*least)
        *least = least_size_with_8_bits(m);
    return (layer->tensor->count < *least || sets_pitch(m, m->root)) && !layer->has_16_bits;
}

typedef struct {
    const Tensor *steps, *scales;
} Quantized;

/* Only the taps of a Conv's kernel meet in one sum, where balanced errors cancel. */
static Quantized quantized(Match *m, const Layer *layer)
{
    const Tensor *weights = layer->tensor;
    int64_t terms = terms_of(m->root, weights);
    const Tensor *rows =
        tensor_reshape(weights, 2, (int64_t[]){(int64_t)weights->count / terms, terms});
    const Tensor *scales = layer_scales(m, rows, false);
    if (gets_16_bits(m, layer))
        return (Quantized){
            quantize_finely(rows, scales),
            tensor_scale_rows(scales, constant_scalar(m, DT_FLOAT, 1.0 / FINE_STEPS)->tensor)};
    if (m->root->op != OP_Conv)
        return (Quantized){quantize_matrix(rows, 1, scales), scales};
    return (Quantized){
        balance_filters(rows, (FilterLayout){terms / weights->dims[1], false}, scales), scales};
}

/* ONNX Runtime would run a DequantizeLinear each time, and keep the layer from its fast kernels. */
bool expand_on_load(Match *m, const Layer *layer, int input)
{
    const Tensor *weights = layer->tensor;
    Quantized stored = quantized(m, layer);
    int64_t dims[MAX_RANK];
    for (int i = 0; i < weights->rank; i++)
        dims[i] = i < (is_recurrent(m->root) ? weights->rank - 1 : 1) ? weights->dims[i] : 1;
    Value *steps =
        layer_store_steps(m, layer, tensor_reshape(stored.steps, weights->rank, weights->dims));
    Value *scales =
        layer_store_scales(m, layer, tensor_reshape(stored.scales, weights->rank, dims));
    Value *expanded = fused_as(m, emit_binary(m, OP_Mul, emit_cast(m, steps, DT_FLOAT), scales));
    return replace_input(m, m->root, input, emit_cast(m, expanded, input_of(m->root, input)->type));
}
