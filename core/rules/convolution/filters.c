/* A Conv's weights: a constant, or integers that are expanded while the model loads. What is
 * derived from those is computed then too, so that the file keeps its size. */
#include "rules/convolution/convolution.h"
#include "weights/mix.h"

/* Cast(steps) * scales, with a scale for each filter. */
static const Tensor *expansion_of(const Value *weights)
{
    const Node *product = made_by(weights, OP_Mul);
    const Node *cast = product ? made_by(input_of(product, 0), OP_Cast) : NULL;
    if (!cast || weights->type != DT_FLOAT)
        return NULL;
    const Tensor *steps = input_of(cast, 0)->tensor, *scales = input_of(product, 1)->tensor;
    bool fits = steps && (steps->type == DT_INT8 || steps->type == DT_INT16) && steps->rank >= 3 &&
                steps->count && tensor_can_derive(steps) && scales && scales->type == DT_FLOAT &&
                scales->rank == steps->rank && scales->dims[0] == steps->dims[0] &&
                (int64_t)scales->count == scales->dims[0] && tensor_can_derive(scales);
    if (!fits)
        return NULL;
    const int64_t rows[] = {steps->dims[0], (int64_t)steps->count / steps->dims[0]};
    const Tensor *matrix = tensor_reshape(tensor_cast(steps, DT_FLOAT), COUNT_OF(rows), rows);
    if (!tensor_can_derive(matrix))
        return NULL;
    return tensor_reshape(tensor_scale_rows(matrix, scales), steps->rank, steps->dims);
}

const Tensor *filters_of(const Value *weights)
{
    return weights->tensor ? weights->tensor : expansion_of(weights);
}

static Value *emit_reshaped(Match *m, Value *value, int rank, const int64_t *dims)
{
    return emit_binary(m, OP_Reshape, value, constant_ints(m, rank, dims));
}

/* [planes, filters * channels]. ONNX Runtime would not fold a FusedMatMul. */
static Value *emit_mixed_on_load(Match *m, const Convolution *conv, Coefficients mixing)
{
    const int64_t kernels[] = {conv->n_filters * conv->n_channels, conv->n_taps};
    Value *taps = emit_reshaped(m, input_of(conv->node, CONV_WEIGHTS), COUNT_OF(kernels), kernels);
    return emit(m, OP_Gemm, IN(constant(m, coefficients_tensor(m, mixing, DT_FLOAT)), taps),
                ATTRS(INT_ATTR("transB", 1)));
}

Value *emit_planes(Match *m, const Convolution *conv, Coefficients mixing)
{
    if (!conv->is_expanded)
        return constant(m,
                        tensor_mix_taps(conv->weights, coefficients_tensor(m, mixing, DT_DOUBLE)));
    const int64_t dims[] = {mixing.rows, conv->n_filters, conv->n_channels};
    size_t unpriced = shared_work_begin(m);
    Value *planes = emit_reshaped(m, emit_mixed_on_load(m, conv, mixing), COUNT_OF(dims), dims);
    shared_work_end(m, unpriced);
    return planes;
}

Value *emit_planes_by_channel(Match *m, const Convolution *conv, Coefficients mixing)
{
    if (!conv->is_expanded)
        return constant(m, tensor_mix_taps(tensor_swap_axes(conv->weights, 0, 1, 2),
                                           coefficients_tensor(m, mixing, DT_DOUBLE)));
    Value *planes = emit_planes(m, conv, mixing);
    size_t unpriced = shared_work_begin(m);
    planes = emit_transpose(m, planes, 3, (int[]){0, 2, 1});
    shared_work_end(m, unpriced);
    return planes;
}

Value *emit_filters_as(Match *m, const Convolution *conv, int rank, const int64_t *dims)
{
    return conv->is_expanded ? emit_reshaped(m, input_of(conv->node, CONV_WEIGHTS), rank, dims)
                             : constant(m, tensor_reshape(conv->weights, rank, dims));
}

Value *emit_kernels(Match *m, const Convolution *conv, Coefficients mixing, int64_t side)
{
    const int64_t dims[] = {conv->n_filters, conv->n_channels, side, side};
    if (!conv->is_expanded) {
        const Tensor *planes =
            tensor_mix_taps(conv->weights, coefficients_tensor(m, mixing, DT_DOUBLE));
        return constant(m, tensor_reshape(tensor_swap_axes(planes, 0, 1, 3), COUNT_OF(dims), dims));
    }
    size_t unpriced = shared_work_begin(m);
    Value *taps = emit_transpose(m, emit_mixed_on_load(m, conv, mixing), 2, (int[]){1, 0});
    Value *kernels = emit_reshaped(m, taps, COUNT_OF(dims), dims);
    shared_work_end(m, unpriced);
    return kernels;
}

bool mixes_on_load(const Node *node)
{
    const Node *taps =
        node && node->op == OP_Gemm ? made_by(input_of(node, GEMM_WEIGHTS), OP_Reshape) : NULL;
    return taps && input_of(node, GEMM_X)->tensor && expansion_of(input_of(taps, 0));
}

bool is_mixed_on_load(const Value *weights)
{
    enum { MOST_VIEWS = 2 };
    const Node *node = weights->producer;
    for (int i = 0; i < MOST_VIEWS && node && (node->op == OP_Reshape || node->op == OP_Transpose);
         i++)
        node = input_of(node, 0)->producer;
    return mixes_on_load(node);
}
