/* A 1-D ConvTranspose of stride s and 2 s taps  =>  a Conv of two taps with s filters for each of
 * its own, whose results are interleaved
 *
 * The products are the same, but ONNX Runtime need not scatter and sum them. That gains up to a
 * tenth on one thread and can lose as much on several, so it is left to `tune` and `force`. */
#include "rules/convolution/convolution.h"
#include "rules/rules.h"

#define RISK_ON_THREADS 0.1 /* of the layer's time */

typedef struct {
    Value *x;
    const Tensor *weights, *bias; /* [channels, filters, taps]; [filters] or NULL */
    FixedWindow window;
} Upsampler;

static bool read_upsampler(const Node *node, Upsampler *layer)
{
    const Value *weights = input_of(node, CONV_WEIGHTS), *bias = input_of(node, CONV_BIAS);
    *layer =
        (Upsampler){input_of(node, CONV_X), weights->tensor, .bias = bias ? bias->tensor : NULL};
    if (!weights->tensor || weights->type != DT_FLOAT || rank_of(weights) != 3 ||
        rank_of(layer->x) != 3 || weights->n_uses > 1 || !tensor_can_derive(weights->tensor))
        return false;
    if (bias &&
        !(bias->tensor && bias->type == DT_FLOAT && static_count(bias) == static_dim(weights, 1)))
        return false;
    return attr_int(node, "group", 1) == 1 && attr_is(node, "auto_pad", "NOTSET", "NOTSET") &&
           !attr_find(node, "output_shape") && !attr_entry(node, "output_padding", 0, 0) &&
           fixed_window(node, 0, &layer->window) && layer->window.dilation == 1 &&
           layer->window.taps == 2 * layer->window.stride;
}

/* [filters * stride, channels, 2]. The later half of the taps meets the earlier input. */
static const Tensor *phase_weights(const Upsampler *layer)
{
    const int64_t stride = layer->window.stride;
    const int64_t dims[] = {layer->weights->dims[0], layer->weights->dims[1] * stride, 1};
    const Tensor *taps[2];
    for (int i = 0; i < 2; i++)
        taps[i] =
            tensor_reshape(tensor_slice(layer->weights, 2, (1 - i) * stride, stride), 3, dims);
    return tensor_swap_axes(tensor_concat(2, taps, 2), 0, 1, 2);
}

static Value *emit_phase_bias(Match *m, const Upsampler *layer)
{
    if (!layer->bias)
        return NULL;
    const int64_t count = (int64_t)layer->bias->count * layer->window.stride;
    const void *bytes = tensor_bytes(layer->bias);
    Number *numbers = NEW_ARRAY(m->job, Number, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number_load(DT_FLOAT, bytes, (size_t)(i / layer->window.stride));
    return constant(
        m, tensor_from_numbers(&m->model->tensors, (TensorType){DT_FLOAT, 1, &count}, numbers));
}

static bool emit_polyphase(Match *m, const void *site)
{
    const Upsampler *layer = site;
    const FixedWindow *window = &layer->window;
    const int64_t pads[] = {1, 1};
    Value *weights = constant(m, phase_weights(layer)), *bias = emit_phase_bias(m, layer);
    Value *phases = fused_as(
        m, emit(m, OP_Conv, IN(layer->x, weights, bias), ATTRS(INTS_ATTR("pads", 2, pads))));
    Value *batch = size_along(m, layer->x, 0), *steps = size_along(m, phases, 2);
    Value *filters = size_constant(m, layer->weights->dims[1]);
    Value *apart =
        reshape_to(m, phases, IN(batch, filters, size_constant(m, window->stride), steps));
    Value *whole = size_times(m, steps, window->stride);
    Value *y =
        reshape_to(m, emit_transpose(m, apart, 4, (int[]){0, 1, 3, 2}), IN(batch, filters, whole));
    Value *start = size_constant(m, window->before), *end = size_plus(m, whole, -window->after);
    y = emit(m, OP_Slice, IN(y, start, end, size_constant(m, 2)), NO_ATTRS);
    add_hidden_cost(m, cost_plus((Cost){0}, RISK_ON_THREADS, node_cost(m->root)));
    return replace(m, result_of(m), y);
}

static const Form forms[] = {{"polyphase", .emit = emit_polyphase}};

static bool rewrite(Match *m)
{
    Upsampler layer;
    /* The Conv multiplies the weights by its padding. */
    return read_upsampler(m->root, &layer) &&
           can_reshape_convolution(m, op_table[OP_Range].since) &&
           take_form_quietly(m, &layer, "") && has_finite_weights(m->root);
}

const Rule rule_polyphase_conv = {
    .name = "polyphase-conv",
    .summary = "Replaces a 1-D ConvTranspose by a Conv, if tune=on finds that faster",
    .stage = STAGE_CONVOLUTION,
    .starts = {OP_ConvTranspose},
    .suits = transforms_filters,
    .rewrite = rewrite,
    FORMS(forms),
};
