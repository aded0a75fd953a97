/* Which convolutions have faster forms. */
#include "rules/convolution/convolution.h"

#include "weights/mix.h"

#define MAX_JOINS 3

/* Whether element i of a doubled axis is element i / 2 of the input. */
static bool repeats_elements(const Node *resize)
{
    static const struct {
        const char *coordinates, *rounding;
    } repeating[] = {
        {"asymmetric", "floor"},
        {"asymmetric", "round_prefer_floor"},
        {"half_pixel", "round_prefer_floor"},
        {"half_pixel", "round_prefer_ceil"},
        {"pytorch_half_pixel", "round_prefer_floor"},
        {"pytorch_half_pixel", "round_prefer_ceil"},
        {"tf_half_pixel_for_nn", "floor"},
    };
    bool repeats = false;
    for (size_t i = 0; i < COUNT_OF(repeating); i++)
        repeats |= attr_is(resize, "coordinate_transformation_mode", "half_pixel",
                           repeating[i].coordinates) &&
                   attr_is(resize, "nearest_mode", "round_prefer_floor", repeating[i].rounding);
    return repeats && attr_is(resize, "mode", "nearest", "nearest");
}

/* A scale of 2.1 may give twice the size too, and places the elements otherwise. */
static bool doubles_sides(const Node *resize)
{
    const Value *x = input_of(resize, RESIZE_X), *y = resize->outputs[0];
    const Value *scales = input_of(resize, RESIZE_SCALES);
    bool by_scales = scales && static_count(scales) != 0, doubles = rank_of(x) == 4;
    if (by_scales && !(scales->tensor && scales->tensor->count == 4))
        return false;
    for (int axis = 0; doubles && axis < 4; axis++) {
        int factor = axis < 2 ? 1 : 2;
        doubles = sym_equal(dim_of(y, axis), sym_times(dim_of(x, axis), factor)) &&
                  (!by_scales || tensor_number(scales->tensor, (uint64_t)axis) == factor);
    }
    return doubles;
}

bool repeats_pixels(const Node *node)
{
    return node && node->op == OP_Resize && repeats_elements(node) && doubles_sides(node);
}

/* Between 2-D Convs, ONNX Runtime keeps an image in a blocked layout, and does the sums and
 * rectifiers inside their kernels. */
static bool joins_convs(const Node *node)
{
    return node->op == OP_Relu || node->op == OP_LeakyRelu || node->op == OP_Add ||
           node->op == OP_Clip || node->op == OP_MaxPool;
}

static bool comes_blocked(const Value *x)
{
    const Node *node = x->producer;
    for (int i = 0; i < MAX_JOINS && node && joins_convs(node); i++)
        node = input_of(node, 0)->producer;
    return node && node->op == OP_Conv;
}

static bool stays_blocked(const Value *y)
{
    for (int i = 0; i < MAX_JOINS && sole_user(y) && joins_convs(sole_user(y)); i++)
        y = sole_user(y)->outputs[0];
    FOR_USES (use, y) {
        if (use->user->op == OP_Conv)
            return true;
    }
    return false;
}

static void recognize_square(Convolution *conv)
{
    const Node *resize = conv->x->producer;
    bool keeps_size = true;
    for (int i = 0; i < 2; i++) {
        if (conv->along[i].taps != 3 || conv->along[i].dilation != 1)
            return;
        keeps_size &= conv->along[i].before == 1 && conv->along[i].after == 1;
    }
    conv->kind = KIND_SQUARE;
    if (keeps_size && repeats_pixels(resize)) {
        conv->kind = KIND_UPSAMPLED;
        conv->x = input_of(resize, RESIZE_X);
    }
    conv->comes_blocked = comes_blocked(conv->x);
    conv->stays_blocked = stays_blocked(conv->node->outputs[0]);
}

/* Converters from TensorFlow write a 1-D convolution as a 2-D one with an idle axis. */
static void recognize_line(Convolution *conv, int n_axes)
{
    int line = n_axes == 2 && conv->along[0].taps == 1, idle = !line;
    if (n_axes == 2 && (conv->along[idle].taps != 1 || static_dim(conv->x, 2 + idle) != 1 ||
                        conv->along[idle].before || conv->along[idle].after))
        return;
    conv->along[0] = conv->along[line];
    conv->axis = 2 + line;
    if (conv->n_taps >= 3 && conv->n_taps <= MAX_MIXED_TAPS)
        conv->kind = KIND_LINE;
}

static bool has_plain_operands(const Node *node)
{
    const Value *x = input_of(node, CONV_X), *bias = input_of(node, CONV_BIAS);
    const Tensor *weights = filters_of(input_of(node, CONV_WEIGHTS));
    return weights && weights->type == DT_FLOAT && tensor_can_derive(weights) &&
           (weights->rank == 3 || weights->rank == 4) && rank_of(x) == weights->rank &&
           attr_int(node, "group", 1) == 1 &&
           (!bias || (bias->tensor && tensor_can_derive(bias->tensor) && rank_of(bias) == 1 &&
                      static_dim(bias, 0) == weights->dims[0]));
}

Convolution convolution_of(const Node *node)
{
    if (node->op != OP_Conv || !has_plain_operands(node))
        return (Convolution){.kind = KIND_OTHER};
    const Tensor *weights = filters_of(input_of(node, CONV_WEIGHTS));
    Convolution conv = {.node = node,
                        .x = input_of(node, CONV_X),
                        .bias = input_of(node, CONV_BIAS),
                        .weights = weights,
                        .shares_weights = input_of(node, CONV_WEIGHTS)->n_uses > 1,
                        .is_expanded = !input_of(node, CONV_WEIGHTS)->tensor,
                        .n_filters = weights->dims[0],
                        .n_channels = weights->dims[1],
                        .n_taps = 1};
    int n_axes = weights->rank - 2;
    for (int i = 0; i < n_axes; i++) {
        FixedWindow *window = &conv.along[i];
        if (!fixed_window(node, i, window) || window->stride != 1 ||
            MAX(window->before, window->after) >= window->reach)
            return conv;
        conv.n_taps *= window->taps;
    }
    if (n_axes == 2)
        recognize_square(&conv);
    if (!conv.kind)
        recognize_line(&conv, n_axes);
    return conv;
}
