/* The outputs of a block share the rounding of its largest input. An output whose own window holds
 * nothing of that size is therefore computed in one more block, from its window alone. Usual inputs
 * have no such output, and pay only for the search. */
#include "rules/convolution/blocks.h"
#include "weights/survey.h"

/* Of a block's largest input over a window's. The error is then about 5e-6 of the latter. */
#define LARGEST_CONTRAST 128

static Value *emit_reduced(Match *m, Op reduction, Value *value, int axis)
{
    return emit_on_axes(m, reduction, value, 1U << axis, INT_ATTR("keepdims", 0));
}

/* The largest magnitude at each place of each block: [inputs, spans, dilation, N]. */
static Value *emit_peaks(Match *m, const Blocks *blocks)
{
    Value *highest = emit_reduced(m, OP_ReduceMax, blocks->padded, 2);
    Value *lowest = emit_reduced(m, OP_ReduceMin, blocks->padded, 2);
    Value *peaks = emit_binary(m, OP_Max, highest, emit_unary(m, OP_Neg, lowest));
    return emit_binary(m, OP_Gather, peaks, blocks->places);
}

/* The same for each output's window: [outputs, spans, dilation, N]. */
static Value *emit_window_peaks(Match *m, const Blocks *blocks, Value *peaks)
{
    Value *one = size_constant(m, 1);
    Value *taps = emit_places(m, IN(size_constant(m, blocks->window->taps), one));
    Value *outputs = emit_places(m, IN(size_constant(m, blocks->transform.outputs.rows)));
    Value *windows = emit_binary(m, OP_Gather, peaks, emit_binary(m, OP_Add, taps, outputs));
    return emit_reduced(m, OP_ReduceMax, windows, 0);
}

/* The input that weighs as much as the bias, whose rounding the original has even in silence. */
static float bias_as_input(const Convolution *conv)
{
    float weight = tensor_magnitude(conv->weights);
    return conv->bias && weight > 0 ? tensor_magnitude(conv->bias->tensor) / weight : 0;
}

/* For how many rows of the batch an output is drowned: [outputs, spans, dilation]. */
static Value *emit_drowned_counts(Match *m, const Blocks *blocks)
{
    Value *peaks = emit_peaks(m, blocks);
    Value *own = emit_binary(m, OP_Add, emit_window_peaks(m, blocks, peaks),
                             constant_scalar(m, DT_FLOAT, bias_as_input(blocks->conv)));
    Value *shared = emit_binary(m, OP_Div, emit_reduced(m, OP_ReduceMax, peaks, 0),
                                constant_scalar(m, DT_FLOAT, LARGEST_CONTRAST));
    Value *drowned = emit_cast(m, emit_binary(m, OP_Less, own, shared), DT_FLOAT);
    return emit_reduced(m, OP_ReduceSum, drowned, 3);
}

Value *emit_drowned_positions(Match *m, const Blocks *blocks)
{
    Value *counts = emit_by_position(m, blocks, emit_drowned_counts(m, blocks));
    Value *positions =
        emit_on_axes(m, OP_Squeeze, emit_unary(m, OP_NonZero, counts), 1U, (Attr){0});
    usual_size_is(dim_of(positions, 0), size_of(m, 0));
    return positions;
}

Value *emit_lone_places(Match *m, const Blocks *blocks, Value *positions)
{
    const int64_t dims[] = {blocks->transform.inputs.columns, 1};
    Number *offsets = NEW_ARRAY(m->job, Number, (size_t)dims[0]);
    for (int64_t i = 0; i < dims[0]; i++) /* the window, and then its last input over again */
        offsets[i] = (Number)(MIN(i, blocks->window->taps - 1) * blocks->window->dilation);
    const Tensor *column = tensor_from_numbers(
        &m->model->tensors, (TensorType){DT_INT64, COUNT_OF(dims), dims}, offsets);
    return emit_binary(m, OP_Add, constant(m, column), positions);
}
