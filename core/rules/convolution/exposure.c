/* Which operators pass a NaN or an infinity on, from whatever element of an operand. */
#include "rules/convolution/convolution.h"
#include "rules/convolution/spread.h"
#include "weights/survey.h"

#define SAMPLED_WEIGHTS 256
#define MAX_GATE_DISTANCE 4

/* For an operator that may change the sign. */
static unsigned with_either_sign(unsigned shown)
{
    return (shown & SHOWS_INFINITY) == SHOWS_INFINITY ? shown : shown & SHOWS_NAN;
}

/* For one that makes a NaN of an infinity. */
static unsigned as_nan(unsigned shown)
{
    return shown & SHOWS_NAN ? SHOWS_ALL : 0;
}

static bool has_both_signs(const Tensor *weights)
{
    bool positive = false, negative = false;
    if (!weights || weights->type != DT_FLOAT)
        return false;
    size_t count = MIN(weights->count, SAMPLED_WEIGHTS);
    const float *sample = tensor_peek(weights, 0, count * sizeof *sample);
    for (size_t i = 0; i < count; i++) {
        positive |= sample[i] > 0;
        negative |= sample[i] < 0;
    }
    return positive && negative;
}

unsigned shown_through_weights(const Node *product, unsigned shown)
{
    bool mixes = has_both_signs(filters_of(input_of(product, 1)));
    return mixes && shown & SHOWS_NAN && shown & SHOWS_INFINITY ? SHOWS_ALL
                                                                : with_either_sign(shown);
}

static bool reads_whole_axis(const Node *conv, int axis)
{
    FixedWindow window;
    if (!fixed_window(conv, axis, &window))
        return false;
    if (conv->op == OP_ConvTranspose)
        return window.dilation == 1 && MAX(window.before, window.after) < window.reach &&
               !attr_find(conv, "output_shape");
    if (window.dilation > 1) /* the middle tap of a centred kernel meets each element */
        return window.stride == 1 && window.taps % 2 && window.before == window.reach / 2 &&
               window.after == window.before;
    int64_t size = static_dim(input_of(conv, 0), 2 + axis);
    int64_t room;
    bool is_known =
        size >= 0 &&
        !__builtin_add_overflow(size, window.before + window.after - window.reach, &room) &&
        room >= 0;
    int64_t unread = is_known ? room % window.stride : window.stride - 1;
    return window.taps >= window.stride && unread <= window.after;
}

/* An infinity that has been through a layer stands in many channels, so a sum over them with
 * weights of both signs is NaN. A depthwise layer has no such sum. */
static unsigned shown_through_layer(const Node *layer, unsigned shown)
{
    const Value *weights = input_of(layer, 1);
    bool is_conv = layer->op == OP_Conv || layer->op == OP_ConvTranspose;
    const Tensor *numbers = filters_of(weights);
    if (!numbers || !numbers->count || rank_of(weights) < 0)
        return 0;
    for (int axis = 0; is_conv && axis < rank_of(weights) - 2; axis++) {
        if (!reads_whole_axis(layer, axis))
            return 0;
    }
    bool is_depthwise = is_conv && attr_int(layer, "group", 1) > 1 && static_dim(weights, 1) == 1;
    return !is_depthwise && has_both_signs(numbers) ? as_nan(shown) : with_either_sign(shown);
}

/* As in x * Sigmoid(x). Any other factor may be a mask, whose zeros hide a huge value. */
static bool is_gate(const Value *factor)
{
    for (int i = 0; i < MAX_GATE_DISTANCE && factor->producer; i++) {
        const Node *node = factor->producer;
        if (!op_has(node->op, ELEMENTWISE) || op_has(node->op, BOUNDED))
            return op_has(node->op, ELEMENTWISE);
        factor = input_of(node, node->n_inputs > 1 && input_of(node, 0)->tensor);
        if (!factor || factor->type != DT_FLOAT)
            return false;
    }
    return false;
}

static bool is_no_mask(const Value *factor)
{
    const Tensor *tensor = factor->tensor;
    return tensor ? tensor->type == DT_FLOAT && tensor_least_magnitude(tensor) > 0
                  : is_gate(factor);
}

static unsigned shown_through_data(const Node *node, int input, unsigned shown)
{
    const unsigned rectified = shown & ~(unsigned)SHOWS_MINUS_INFINITY;
    switch (node->op) {
    case OP_Add:
    case OP_Sum:
    case OP_Concat:
    case OP_Transpose:
    case OP_DepthToSpace:
    case OP_SpaceToDepth:
    case OP_GlobalAveragePool:
    case OP_ReduceMean:
    case OP_ReduceSum: return shown;
    case OP_Neg:
    case OP_Sub:
    case OP_BatchNormalization: return with_either_sign(shown);
    case OP_Mul: return is_no_mask(input_of(node, !input)) ? with_either_sign(shown) : 0;
    case OP_Div: return is_no_mask(input_of(node, DIV_DIVISOR)) ? with_either_sign(shown) : 0;
    case OP_LeakyRelu: return attr_float(node, "alpha", 1) > 0 ? shown : rectified;
    case OP_Relu:
    case OP_PRelu:
    case OP_Elu:
    case OP_HardSwish:
    case OP_Gelu:
    case OP_ContribGelu:
    case OP_BiasGelu:
    case OP_FastGelu:
    case OP_QuickGelu: return input ? 0 : rectified;
    case OP_Clip:
    case OP_Tanh:
    case OP_Sigmoid: return shown & SHOWS_NAN;
    case OP_InstanceNormalization:
    case OP_GroupNormalization:
    case OP_LayerNormalization: return as_nan(shown);
    case OP_Conv:
    case OP_ConvTranspose:
    case OP_Gemm:
    case OP_MatMul: return shown_through_layer(node, shown);
    case OP_Resize: return repeats_pixels(node) ? shown : 0;
    default: return op_has(node->op, RESHAPES) ? shown : 0;
    }
}

unsigned shown_through(const Use *use, unsigned shown)
{
    const Node *node = use->user;
    return shown && role_of(use) == INPUT_DATA
               ? shown_through_data(node, (int)(use - node->inputs), shown)
               : 0;
}
