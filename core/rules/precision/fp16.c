/* f(x) in float32  =>  Cast(f(Cast(x))) with f in float16.
 *
 * Products lead, and what reads their results follows, in graph order. A follower takes the value
 * from before its leader's Cast, so Casts survive only where float16 meets float32. Masks,
 * positions and angles follow no product: they stay in float32, and are cast once where they join.
 */
#include <math.h>

#include "rules/precision/digits.h"
#include "rules/precision/downstream.h"
#include "rules/precision/estimate.h"
#include "rules/precision/half_attention.h"
#include "rules/precision/narrow.h"
#include "rules/precision/range.h"
#include "rules/precision/sharp_scores.h"
#include "rules/precision/weights.h"
#include "rules/rules.h"

#define MAX_OUTPUTS 31
#define MAX_SCALE_DOWN 1024 /* a usual weight of 0.02 then keeps 8 bits, as a subnormal */

static bool has_half_form(const Node *node)
{
    return op_has(node->op, HALF_LEADS | HALF_FOLLOWS);
}

static bool shares_type(const Node *node, int index)
{
    return has_half_form(node) && role_shares_type(op_input(node->op, index).role);
}

static bool is_operand(const Node *node, int index)
{
    const Value *input = input_of(node, index);
    return input && shares_type(node, index) && (input->type == DT_FLOAT || !input->type);
}

/* Where the model's author went up to float32, that was for a reason. */
static bool was_converted(const Value *value)
{
    return value->type == DT_FLOAT && before_widening(value) && !value->producer->proto;
}

static bool any_input(const Node *node, bool (*test)(const Value *))
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (input_of(node, i) && test(input_of(node, i)))
            return true;
    }
    return false;
}

static bool is_side_input(const Value *value)
{
    return value->type == DT_FLOAT && !value->tensor && !was_converted(value);
}

/* A mask that the caller passes in can be as huge as one made from a constant. */
static bool masks_scores(const Node *node)
{
    return (node->op == OP_Add || node->op == OP_Sum || node->op == OP_Sub ||
            node->op == OP_Where) &&
           any_input(node, is_side_input) && makes_scores(node);
}

static bool is_float32(const Node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && input->type && shares_type(node, i))
            return input->type == DT_FLOAT;
    }
    return !has_half_form(node);
}

static bool is_candidate(const Node *node)
{
    const Value *result = output_of(node, 0);
    if (!result || node->n_bodies || node->op == OP_Identity || !is_float32(node))
        return false;
    if (any_input(node, was_converted))
        return true;
    bool gains = op_has(node->op, HALF_LEADS) ||
                 (any_input(node, is_weight) && (result->type == DT_FLOAT || !result->type));
    return gains && !makes_angles(node);
}

static bool is_matrix(const Value *value)
{
    return is_weight(value) && rank_of(value) > 1;
}

/* Between the layers of a quantized model float16 saves nothing, and each of its errors can move
 * a number by a whole step. */
static bool need_gain(Match *m, const Node *node)
{
    if (any_input(node, was_converted) || any_input(node, is_matrix) ||
        !(downstream_of_node(m, node) & DOWNSTREAM_QUANTIZED))
        return true;
    decline(m, WHY_NOT_PROFITABLE, "it has no weight matrix, and the model quantizes its result");
    return advise(m, "it stays in float32; for float16 throughout, start from the float model");
}

static void warn_of_weight(Match *m, Value *weight)
{
    typedef bool Warned;
    Warned *warned = MEMO(m->job, m->job_memo, Warned, weight);
    if (!*warned)
        model_warn(m->model,
                   "the weight '%.200s' stays in float32: its largest magnitude, %g, is out of "
                   "range for float16 arithmetic",
                   value_label(weight), magnitude_of(m, weight->tensor));
    *warned = true;
}

/* A leader takes a wide operand: by the time it is multiplied, it has been scaled back. */
static bool need_range(Match *m, Value *input)
{
    Range range = range_of(m, input);
    if (range == RANGE_FITS)
        return true;
    if (is_weight(input))
        warn_of_weight(m, input);
    if (input->tensor)
        return decline(m, WHY_RANGE, "the constant '%.200s' has a magnitude of %g",
                       value_label(input), magnitude_of(m, input->tensor));
    if (range == RANGE_HUGE)
        return decline(m, WHY_RANGE, "'%.200s' is made from a constant that is out of range",
                       value_label(input));
    if (range_is_outgrown(m, input))
        return decline(m, WHY_RANGE, "judging by the weights, '%.200s' can reach %.2g",
                       value_label(input), estimate_of(m, input).peak);
    return op_has(m->root->op, HALF_LEADS) ||
           decline(m, WHY_RANGE, "'%.200s' comes from a sum, a power, an integer or an epsilon",
                   value_label(input));
}

static bool need_resolution(Match *m, const Node *node, int index)
{
    return !range_needs_digits(m, node, index) ||
           decline(m, WHY_RANGE, "the constant '%.200s' has elements too small for float16",
                   value_label(input_of(node, index)));
}

static bool is_bias(const Node *node, int index)
{
    return op_input(node->op, index).role == INPUT_SCORE_BIAS;
}

static bool need_convertible(Match *m, const Node *node)
{
    if (range_grows(node) || target_overflows_in(m->target, node->op))
        return decline(m, WHY_RANGE, "the result of this %s can outgrow float16", node_type(node));
    if (!has_half_form(node) || m->model->opset < op_table[node->op].half_since ||
        node->n_outputs > MAX_OUTPUTS) {
        decline(m, WHY_DTYPE, "onnxfuse has no float16 form of this %.60s", node_type(node));
        return advise(m, "it stays in float32, between Casts");
    }
    const Value *mask = node->op == OP_Attention ? input_of(node, ATTENTION_MASK) : NULL;
    if (mask && !mask->type)
        return decline(m, WHY_DTYPE, "the type of its mask '%.200s' is not known",
                       value_label(mask));
    bool fits = true;
    for (int i = 0; i < node->n_inputs; i++) {
        if (is_operand(node, i) && !is_bias(node, i))
            fits &= need_range(m, input_of(node, i)) && need_resolution(m, node, i);
    }
    return fits && need_spare_digits(m, node) &&
           (!masks_scores(node) ||
            decline(m, WHY_RANGE, "it may mask scores with values that are out of range"));
}

/* Of a MatMul whose result may outgrow float16: x @ W  =>  Cast(x @ (W / c)) * c, for a power of
 * two c. So the MatMul keeps its speed and size, and only what follows needs float32. */
static bool convert_scaled_down(Match *m, const Node *node)
{
    Value *x = input_of(node, MATMUL_X), *weights = input_of(node, MATMUL_WEIGHTS);
    double peak = estimate_of(m, result_of(m)).peak;
    double factor = exp2(ceil(log2(peak / LARGEST_HALF)) + 1); /* with as much again to spare */
    if (node->op != OP_MatMul || !weights->tensor || !tensor_can_derive(weights->tensor) ||
        factor > MAX_SCALE_DOWN)
        return decline(m, WHY_RANGE, "judging by the weights, its result can reach %.2g", peak);
    Value *half =
        emit_binary(m, OP_MatMul, narrow_factor(m, x), narrow_scaled(m, weights, 1 / factor));
    Value *result = emit_binary(m, OP_Mul, emit_cast(m, fused_as(m, half), DT_FLOAT),
                                constant_scalar(m, DT_FLOAT, factor));
    range_visit(m, result->producer, true);
    return replace(m, result_of(m), result);
}

/* The projection of sharp scores needs float32 for its sums, not for its weights. The runtime casts
 * those when it loads the model. Small ones would be folded back here. */
static bool keep_for_scores(Match *m, Node *node, double scores)
{
    Value *weights = is_product(node) ? input_of(node, MATMUL_WEIGHTS) : NULL;
    if (weights && is_weight(weights) && weights->tensor->bytes > SMALL_TENSOR_BYTES &&
        tensor_can_derive(weights->tensor))
        return replace_input(m, node, MATMUL_WEIGHTS,
                             fused_as(m, emit_cast(m, narrow(m, weights), DT_FLOAT)));
    decline(m, WHY_RANGE, "judging by the weights, it computes scores of about %.2g", scores);
    return advise(m, "it stays in float32, since a Softmax would magnify its rounding");
}

static bool replace_output(Match *m, Value *old, Value *made)
{
    bool is_attention = op_has(m->root->op, ATTENDS);
    if (!made->type && !is_attention && old->uses)
        return decline(m, WHY_DTYPE, "the type of its result '%.200s' is not known",
                       value_label(old));
    bool narrowed = made->type ? made->type == DT_FLOAT16 && old->type != DT_FLOAT16 : is_attention;
    return replace(m, old, narrowed ? emit_cast(m, made, DT_FLOAT) : made);
}

static bool convert(Match *m, const Node *node)
{
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    bool has_bias = false;
    for (int i = 0; i < node->n_inputs; i++) {
        inputs[i] = input_of(node, i);
        if (is_operand(node, i) && is_bias(node, i))
            has_bias = true;
        else if (is_operand(node, i))
            inputs[i] = (op_has(node->op, HALF_LEADS) ? narrow_factor : narrow)(m, inputs[i]);
    }
    if (has_bias && !need_half_attention(m))
        return false;
    const Node *half = has_bias ? emit_half_attention(m, inputs)
                                : emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS);
    fused_as(m, half->outputs[0]);
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] && !replace_output(m, node->outputs[i], half->outputs[i]))
            return false;
    }
    return true;
}

/* A weight that some reader still needs in float32 is stored in that type alone. The runtime casts
 * it when it loads the model. */
static bool store_weights_once(Match *m, Node *node)
{
    bool changed = false;
    for (int i = 0; i < node->n_inputs; i++) {
        const Tensor *half = input_of(node, i) ? input_of(node, i)->tensor : NULL;
        if (!half || half->type != DT_FLOAT16 || half->recipe.kind != RECIPE_CAST)
            continue;
        Value *original = constant(m, half->recipe.parts[0]);
        if (original->uses)
            changed = replace_input(m, node, i, fused_as(m, emit_cast(m, original, DT_FLOAT16)));
    }
    return changed;
}

static bool is_kept(Match *m, const Node *node)
{
    bool kept = ledger_keeps_node(m, node) == KEEP_FLOAT;
    for (int i = 0; i < node->n_inputs; i++) {
        const ListedMatrix *listed = listed_weight(m, input_of(node, i));
        kept |= listed && ledger_keeps_weight(m, listed) == KEEP_FLOAT;
    }
    return kept;
}

static void list_weights(Match *m, const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(m->job);
        is_kept(m, node);
        for (int i = 0; i < node->n_inputs; i++) {
            ListedMatrix *listed = listed_weight(m, input_of(node, i));
            if (listed && output_of(node, 0))
                ledger_add_output(m, listed, node->outputs[0]);
        }
        for (int i = 0; i < node->n_bodies; i++)
            list_weights(m, node->bodies[i]);
    }
}

static void open_ledger(Match *m)
{
    typedef bool WeightsListed;
    WeightsListed *listed = MEMO(m->job, m->job_memo, WeightsListed, m->model);
    if (*listed)
        return;
    *listed = true;
    list_weights(m, m->model->graph);
    ledger_warn_of_unknown_names(m);
}

static bool rewrite(Match *m)
{
    open_ledger(m);
    bool kept = is_kept(m, m->root);
    double scores = sharp_scores_of_root(m);
    range_visit(m, m->root, kept || multiplies_raw_input(m, m->root));
    if (store_weights_once(m, m->root))
        return true;
    if (kept || !is_candidate(m->root) || !need_convertible(m, m->root) || !need_gain(m, m->root))
        return false;
    if (scores > 0)
        return keep_for_scores(m, m->root, scores);
    return range_is_outgrown(m, result_of(m)) ? convert_scaled_down(m, m->root)
                                              : convert(m, m->root);
}

const Rule rule_fp16 = {
    .name = "fp16",
    .summary = "With precision=fp16, converts weights and activations to float16",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_FP16,
    .rewrite = rewrite,
};
