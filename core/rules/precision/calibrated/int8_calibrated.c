/* Relu(Conv(x, W, bias))  =>  QLinearConv on the uint8 codes of x, by the ranges in the Plan.
 *
 * Nodes are visited in order, and each takes the codes that its operands were made from. So sums,
 * pools and concatenations between the layers work on codes too. */
#include <math.h>

#include "rules/precision/calibrated/filters.h"
#include "rules/precision/calibrated/regions.h"
#include "rules/precision/layers.h"
#include "rules/rules.h"

#define RATIO_TOLERANCE 1e-5F

static bool rewrite_conv(Match *m)
{
    Value *x = input_of(m->root, CONV_X);
    const Value *bias = input_of(m->root, CONV_BIAS);
    const float *means = planned_numbers(m, CHOICE_MEANS, result_of(m), static_dim(x, 1));
    const Layer *layer = means ? layer_at(m, CONV_WEIGHTS) : NULL;
    Clamped y = clamped_result(m->root);
    Codes input, result;
    IntegerFilters filters;
    if (!layer)
        return false;
    if (!planned_grid(m, y, &result) || !emit_codes(m, x, &input) ||
        !quantize_filters(
            m, &(FloatFilters){layer->tensor, bias ? bias->tensor : NULL, &input, &result, means},
            &filters))
        return decline(m, WHY_RANGE, "calibration gave it no range that can be quantized");
    Value *one = constant_scalar(m, DT_FLOAT, 1);
    result.bytes =
        emit_like(m, OP_QLinearConv, m->root,
                  IN(input.bytes, one, constant_zero_point(m, &input),
                     layer_store_steps(m, layer, filters.steps),
                     layer_store_scales(m, layer, filters.scales), constant_scalar(m, DT_INT8, 0),
                     one, constant_zero_point(m, &result), constant(m, filters.bias)),
                  NO_ATTRS);
    fused_as(m, result.bytes);
    return replace_by_codes(m, y.value, result);
}

/* The operand's step over the sum's, which must be the same in all channels; else NULL. */
static Value *constant_ratio(Match *m, const Codes *operand, const Codes *sum)
{
    float ratio = operand->steps[0] / sum->steps[0];
    for (int64_t c = 0; c < sum->channels; c++) {
        if (fabsf(operand->steps[c] / sum->steps[c] - ratio) > RATIO_TOLERANCE * ratio)
            return NULL;
    }
    return constant_scalar(m, DT_FLOAT, ratio);
}

/* A float operand is quantized only if a layer may have done so already, as with a shortcut. */
static bool rewrite_sum(Match *m)
{
    Value *left = input_of(m->root, 0), *right = input_of(m->root, 1);
    const Value *plain = codes_behind(m, left) ? right : left;
    Clamped y = clamped_result(m->root);
    Codes a, b, sum;
    if (!codes_behind(m, other_input(m->root, plain)) ||
        (!codes_behind(m, plain) && plain->n_uses == 1) || !planned_grid(m, y, &sum) ||
        !emit_codes(m, left, &a) || !emit_codes(m, right, &b))
        return false;
    Value *a_scale = constant_ratio(m, &a, &sum), *b_scale = constant_ratio(m, &b, &sum);
    if (!a_scale || !b_scale)
        return false;
    sum.bytes = emit_fused(m, OP_QLinearAdd,
                           IN(a.bytes, a_scale, constant_zero_point(m, &a), b.bytes, b_scale,
                              constant_zero_point(m, &b), constant_scalar(m, DT_FLOAT, 1),
                              constant_zero_point(m, &sum)),
                           NO_ATTRS, 1)
                    ->outputs[0];
    return replace_by_codes(m, y.value, sum);
}

/* A MaxPool or a Concat only picks codes, so each channel keeps its grid. */
static bool rewrite_movement(Match *m)
{
    const Node *node = m->root;
    const Codes *first = codes_behind(m, input_of(node, 0));
    int64_t channels = static_dim(result_of(m), 1), filled = 0;
    if (!first)
        return false;
    float *steps = NEW_ARRAY(m->job, float, channels);
    Value **parts = NEW_ARRAY(m->job, Value *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++) {
        const Codes *part = codes_behind(m, input_of(node, i));
        if (!part || part->zero != first->zero || part->channels > channels - filled)
            return false;
        memcpy(steps + filled, part->steps, (size_t)part->channels * sizeof *steps);
        filled += part->channels;
        parts[i] = part->bytes;
    }
    Value *bytes = emit_like(m, node->op, node, (Inputs){node->n_inputs, parts}, NO_ATTRS);
    return filled == channels &&
           replace_by_codes(m, result_of(m),
                            (Codes){fused_as(m, bytes), channels, steps, first->zero});
}

static bool rewrite(Match *m)
{
    if (m->context) {
        survey_regions(m, m->context);
        return false;
    }
    if (!can_take_codes(m->root))
        return false;
    switch (m->root->op) {
    case OP_Conv: return rewrite_conv(m);
    case OP_Add: return rewrite_sum(m);
    default: return rewrite_movement(m);
    }
}

const Rule rule_int8_calibrated = {
    .name = CALIBRATED_RULE,
    .summary = "With calibrate=on, quantizes convolutions statically",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .starts = {OP_Conv, OP_Add, OP_MaxPool, OP_Concat},
    .needs = OP_MatMulIntegerToFloat,
    .rewrite = rewrite,
};
