/* DequantizeLinear(QuantizeLinear(x)) through int8  =>  the same through uint8, 128 higher
 *
 * On x86, ONNX Runtime's integer kernels take uint8 activations. It converts a pair itself, unless
 * several nodes read it, and then it leaves all the layers around it in float.
 *
 * Without VNNI those kernels saturate on int8 weights beyond 64. So the layers that now run in
 * integers get uint8 weights in that case, which are slower but right. */
#include <math.h>
#include <string.h>

#include "rules/rules.h"
#include "weights/signs.h"

#define LARGEST_UNSATURATED 64
#define MAX_DISTANCE 8 /* in nodes, from an activation to a layer that reads it */
#define SCALE_TOLERANCE 1e-5

static bool has_signed_zero(const Node *node)
{
    const Value *zero = input_of(node, QUANTIZE_ZERO);
    return zero && zero->tensor && zero->type == DT_INT8 && tensor_can_derive(zero->tensor);
}

/* The integer kernels take no activation with a scale for each channel. */
static bool is_signed_activation(const Node *node)
{
    return has_signed_zero(node) && static_count(input_of(node, QUANTIZE_SCALE)) == 1;
}

/* The same node for data that is 128 higher. */
static Value *emit_unsigned(Match *m, const Node *node, Value *x)
{
    Value *zero = constant(m, tensor_unsigned(input_of(node, QUANTIZE_ZERO)->tensor));
    Attr type = ATTR_IF(node->op == OP_QuantizeLinear && attr_find(node, "output_dtype"),
                        INT_ATTR("output_dtype", DT_UINT8));
    return emit_copy(m, node, IN(x, input_of(node, QUANTIZE_SCALE), zero), ATTRS(type))->outputs[0];
}

/* The runtime moves a quantizer across these, or drops them. */
static bool is_transparent(const Node *node)
{
    return op_has(node->op, RESHAPES) || node->op == OP_Transpose || node->op == OP_Slice ||
           node->op == OP_MaxPool || node->op == OP_Relu || node->op == OP_Clip;
}

static const Value *before_transparent(Match *m, const Value *x)
{
    while (x->producer && is_transparent(x->producer)) {
        job_tick(m->job);
        x = input_of(x->producer, 0);
    }
    return x;
}

static bool is_uniform(const Value *zero)
{
    const Tensor *tensor = zero ? zero->tensor : NULL;
    if (!tensor || dtype_size(tensor->type) != 1)
        return !zero;
    const uint8_t *bytes = tensor_bytes(tensor);
    return !tensor->count || memcmp(bytes, bytes + 1, tensor->count - 1) == 0;
}

/* The integer kernels take one zero point, and a scale for each output channel at most. */
static bool suits_kernels(const Node *layer, const Node *weights)
{
    const Value *scale = input_of(weights, QUANTIZE_SCALE);
    int rank = rank_of(weights->outputs[0]);
    int64_t axis = attr_int(weights, "axis", 1);
    int filters = layer->op == OP_Conv || attr_int(layer, "transB", 0) ? 0 : rank - 1;
    bool by_filter = rank > 1 && rank_of(scale) == 1 && (axis < 0 ? axis + rank : axis) == filters;
    return (static_count(scale) == 1 || by_filter) && is_uniform(input_of(weights, QUANTIZE_ZERO));
}

static const Tensor *scales_of(const Node *dequantizer)
{
    const Tensor *scales = dequantizer ? input_of(dequantizer, QUANTIZE_SCALE)->tensor : NULL;
    return scales && scales->type == DT_FLOAT && scales->count ? scales : NULL;
}

/* The kernels add a bias's codes to the sums as they are, and older releases do not check that. */
static bool bias_has_scale_of_sums(Match *m, const Node *layer, const Node *weights)
{
    const Node *bias = made_by(input_of(layer, CONV_BIAS), OP_DequantizeLinear);
    const Node *x = made_by(before_transparent(m, input_of(layer, 0)), OP_DequantizeLinear);
    const Tensor *of_bias = scales_of(bias), *of_x = scales_of(x), *of_weights = scales_of(weights);
    if (!of_bias || !of_x || !of_weights)
        return !bias || !x;
    for (uint64_t i = 0; i < MAX(of_bias->count, of_weights->count); i++) {
        Number expected = tensor_number(of_x, 0) * tensor_number(of_weights, i % of_weights->count);
        job_tick(m->job);
        if (!(fabsl(tensor_number(of_bias, i % of_bias->count) / expected - 1) < SCALE_TOLERANCE))
            return false;
    }
    return true;
}

/* False if the node is a layer that could go wrong in integers. That includes one with float
 * weights, which the runtime would quantize itself. */
static bool prepare_layer(Match *m, Node *layer)
{
    if (!layer || !op_has(layer->op, MULTIPLIES))
        return true;
    const Node *weights = made_by(input_of(layer, 1), OP_DequantizeLinear);
    if (!weights || !suits_kernels(layer, weights) || !bias_has_scale_of_sums(m, layer, weights))
        return false;
    const Value *codes = input_of(weights, QUANTIZE_X);
    if (codes == result_of(m) || codes->type == DT_UINT8)
        return true;
    if (!codes->tensor || codes->type != DT_INT8)
        return false;
    if (tensor_largest_byte(codes->tensor) <= LARGEST_UNSATURATED)
        return true;
    if (!has_signed_zero(weights) || !tensor_can_derive(codes->tensor) ||
        layer->graph != m->root->graph || weights->outputs[0]->n_uses > 1 || codes->n_uses > 1)
        return false;
    emit_before(m, layer);
    return replace_input(m, layer, 1,
                         emit_unsigned(m, weights, constant(m, tensor_unsigned(codes->tensor))));
}

static bool prepare_layers_after(Match *m, const Value *x, int distance)
{
    bool ready = distance < MAX_DISTANCE;
    FOR_USES (use, x) {
        Node *user = use->user;
        bool passes = is_transparent(user) && use == &user->inputs[0];
        job_tick(m->job);
        ready = ready && (passes ? prepare_layers_after(m, user->outputs[0], distance + 1)
                                 : prepare_layer(m, user));
    }
    return ready;
}

/* The DequantizeLinears of the root; none if anything else reads it, or if it has one reader. */
static NodeList shared_dequantizers(Match *m)
{
    NodeList found = {0};
    size_t n_readers = 0;
    FOR_USES (use, result_of(m)) {
        Node *user = use->user;
        if (user->op != OP_DequantizeLinear || use != &user->inputs[QUANTIZE_X] ||
            user->graph != m->root->graph || !is_signed_activation(user))
            return (NodeList){0};
        PUSH(m->job, &found, user);
        n_readers += user->outputs[0]->n_uses;
    }
    return n_readers > 1 ? found : (NodeList){0};
}

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, QUANTIZE_X);
    if (!is_signed_activation(m->root) || x->tensor)
        return false;
    NodeList dequantizers = shared_dequantizers(m);
    if (!dequantizers.count)
        return false;
    Value *codes = fused_as(m, emit_unsigned(m, m->root, x));
    for (size_t i = 0; i < dequantizers.count; i++) {
        emit_before(m, dequantizers.at[i]);
        replace(m, dequantizers.at[i]->outputs[0], emit_unsigned(m, dequantizers.at[i], codes));
    }
    bool ready = prepare_layer(m, before_transparent(m, x)->producer);
    for (size_t i = 0; ready && i < dequantizers.count; i++)
        ready = prepare_layers_after(m, dequantizers.at[i]->outputs[0], 0);
    return ready;
}

static bool suits(const Target *target)
{
    return target->provider->hardware == HARDWARE_CPU && !target->provider->is_standard;
}

const Rule rule_unsigned_activations = {
    .name = "unsigned-activations",
    .summary = "Converts int8 QDQ activations to uint8, so that integer kernels run",
    .stage = STAGE_LOCAL,
    .starts = {OP_QuantizeLinear},
    .suits = suits,
    .rewrite = rewrite,
};
