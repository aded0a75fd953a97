/* DequantizeLinear(QuantizeLinear(x)) through int8  =>  the same through uint8, 128 higher
 *
 * On x86, ONNX Runtime's integer kernels take uint8 activations. It converts a pair itself, unless
 * several nodes read it, and then it leaves all the layers around it in float.
 *
 * Without VNNI those kernels saturate on int8 weights beyond 64. So the layers that now run in
 * integers get uint8 weights in that case, which are slower but right. */
#include "rules/rules.h"
#include "weights/signs.h"

#define LARGEST_UNSATURATED 64

static bool has_signed_zero(const Node *node)
{
    const Value *zero = input_of(node, QUANTIZE_ZERO);
    return zero && zero->tensor && zero->type == DT_INT8 && tensor_can_derive(zero->tensor);
}

/* The same node for data that is 128 higher. */
static Value *emit_unsigned(Match *m, const Node *node, Value *x)
{
    Value *zero = constant(m, tensor_unsigned(input_of(node, QUANTIZE_ZERO)->tensor));
    Attr type = ATTR_IF(node->op == OP_QuantizeLinear && attr_find(node, "output_dtype"),
                        INT_ATTR("output_dtype", DT_UINT8));
    return emit_copy(m, node, IN(x, input_of(node, QUANTIZE_SCALE), zero), ATTRS(type))->outputs[0];
}

/* False if the node is a layer whose weights could saturate, and cannot be converted. */
static bool keep_from_saturating(Match *m, Node *layer)
{
    const Node *weights = layer && op_has(layer->op, MULTIPLIES)
                              ? made_by(input_of(layer, 1), OP_DequantizeLinear)
                              : NULL;
    const Tensor *codes = weights ? input_of(weights, QUANTIZE_X)->tensor : NULL;
    if (!codes || codes->type != DT_INT8 || tensor_largest_byte(codes) <= LARGEST_UNSATURATED)
        return true;
    if (!has_signed_zero(weights) || !tensor_can_derive(codes) || layer->graph != m->root->graph ||
        weights->outputs[0]->n_uses > 1 || input_of(weights, QUANTIZE_X)->n_uses > 1)
        return false;
    emit_before(m, layer);
    return replace_input(m, layer, 1,
                         emit_unsigned(m, weights, constant(m, tensor_unsigned(codes))));
}

/* The layer whose result this is, perhaps after an activation that the runtime drops. */
static Node *layer_before(const Value *x)
{
    Node *node = x->producer;
    return node && (node->op == OP_Relu || node->op == OP_Clip) ? input_of(node, 0)->producer
                                                                : node;
}

/* The DequantizeLinears of the root; none if anything else reads it, or if it has one reader. */
static NodeList shared_dequantizers(Match *m)
{
    NodeList found = {0};
    size_t n_readers = 0;
    FOR_USES (use, result_of(m)) {
        Node *user = use->user;
        if (user->op != OP_DequantizeLinear || use != &user->inputs[QUANTIZE_X] ||
            user->graph != m->root->graph || !has_signed_zero(user))
            return (NodeList){0};
        PUSH(m->job, &found, user);
        n_readers += user->outputs[0]->n_uses;
    }
    return n_readers > 1 ? found : (NodeList){0};
}

static bool rewrite(Match *m)
{
    const Provider *provider = m->target->provider;
    Value *x = input_of(m->root, QUANTIZE_X);
    if (provider->hardware != HARDWARE_CPU || provider->is_standard || !has_signed_zero(m->root) ||
        x->tensor)
        return false;
    NodeList dequantizers = shared_dequantizers(m);
    if (!dequantizers.count)
        return false;
    Value *codes = fused_as(m, emit_unsigned(m, m->root, x));
    for (size_t i = 0; i < dequantizers.count; i++) {
        emit_before(m, dequantizers.at[i]);
        replace(m, dequantizers.at[i]->outputs[0], emit_unsigned(m, dequantizers.at[i], codes));
    }
    bool is_safe = keep_from_saturating(m, layer_before(x));
    for (size_t i = 0; i < dequantizers.count; i++) {
        FOR_USES (use, dequantizers.at[i]->outputs[0])
            is_safe &= keep_from_saturating(m, use->user);
    }
    return is_safe;
}

const Rule rule_unsigned_activations = {
    .name = "unsigned-activations",
    .summary =
        "Makes a quantized model's int8 activations uint8, so that its layers run in integers",
    .stage = STAGE_LOCAL,
    .starts = {OP_QuantizeLinear},
    .rewrite = rewrite,
};
