/* The GPU-only operators in standard ones, each from its definition. This undoes no rule and
 * shares no weight recipe with one, so that a rule's mistake is not made twice and cancelled. */
#include <math.h>

#include "io/io.h"
#include "rewrite/driver.h"
#include "rules/image/channels.h"

static Value *apply(Match *m, Op op, Value *a, Value *b)
{
    return emit(m, op, IN(a, b), NO_ATTRS);
}

static Value *channels_first(Match *m, Value *image)
{
    return emit_transpose(m, image, IMAGE_RANK, TO_CHANNELS_FIRST);
}

static Value *channels_last(Match *m, Value *image)
{
    return emit_transpose(m, image, IMAGE_RANK, TO_CHANNELS_LAST);
}

static Value *conv(Match *m, const Node *node)
{
    Value *image = channels_first(m, input_of(node, 0));
    Value *weights = channels_first(m, input_of(node, 1));
    return channels_last(
        m, emit_like(m, OP_Conv, node, IN(image, weights, input_of(node, CONV_BIAS)), NO_ATTRS));
}

/* The kernel computes in float32, whatever the type of `x`. */
static Value *group_norm(Match *m, const Node *node, Value *x)
{
    const int64_t groups = attr_int(node, "groups", 0), by_group[] = {0, groups, -1};
    if (groups <= 0 || !attr_int(node, "channels_last", 1) || !dtype_is_float(x->type))
        return NULL;
    TensorType per_group = {DT_FLOAT, 1, &groups};
    Value *ones = constant(m, tensor_filled(m, per_group, 1));
    Value *zeros = constant(m, tensor_filled(m, per_group, 0));
    Value *image = channels_first(m, emit_cast(m, x, DT_FLOAT));
    Value *y = apply(m, OP_Reshape, image, constant_ints(m, COUNT_OF(by_group), by_group));
    y = emit(m, OP_InstanceNormalization, IN(y, ones, zeros),
             ATTRS(FLOAT_ATTR("epsilon", attr_float(node, "epsilon", 1e-5F))));
    y = channels_last(m, apply(m, OP_Reshape, y, apply(m, OP_Shape, image, NULL)));
    y = apply(m, OP_Add, apply(m, OP_Mul, y, input_of(node, GROUP_NORM_GAMMA)),
              input_of(node, GROUP_NORM_BETA));
    if (attr_int(node, "activation", 0))
        y = apply(m, OP_Mul, y, apply(m, OP_Sigmoid, y, NULL));
    return emit_cast(m, y, x->type);
}

static Value *skip_group_norm(Match *m, const Node *node)
{
    Value *skip = input_of(node, SKIP_GROUP_SKIP), *bias = input_of(node, SKIP_GROUP_BIAS);
    if (rank_of(skip) == 2)
        skip = emit_on_axes(m, OP_Unsqueeze, skip, 1U << 1 | 1U << 2, (Attr){0});
    Value *sum = apply(m, OP_Add, input_of(node, 0), skip);
    if (bias)
        sum = apply(m, OP_Add, sum, bias);
    if (output_of(node, 1))
        replace(m, output_of(node, 1), sum);
    return group_norm(m, node, sum);
}

static Value *bias_split_gelu(Match *m, const Node *node)
{
    Value *sum = apply(m, OP_Add, input_of(node, 0), input_of(node, 1));
    int64_t width = static_dim(input_of(node, 1), 0);
    DType type = sum->type;
    if (width <= 0 || !dtype_is_float(type))
        return NULL;
    Value *gated = emit_slice(m, sum, 2, size_of(m, 0), size_of(m, width / 2));
    Value *gate = emit_slice(m, sum, 2, size_of(m, width / 2), size_of(m, width));
    Value *y = apply(m, OP_Erf, apply(m, OP_Div, gate, constant_scalar(m, type, M_SQRT2)), NULL);
    y = apply(m, OP_Mul, apply(m, OP_Add, y, constant_scalar(m, type, 1)), gate);
    return apply(m, OP_Mul, apply(m, OP_Mul, y, constant_scalar(m, type, 0.5)), gated);
}

static Value *spelled_out(Match *m, const Node *node)
{
    switch (node->op) {
    case OP_NhwcConv: return conv(m, node);
    case OP_GroupNorm: return group_norm(m, node, input_of(node, 0));
    case OP_SkipGroupNorm: return skip_group_norm(m, node);
    case OP_BiasSplitGelu: return bias_split_gelu(m, node);
    default:
        return apply(m, OP_Add, apply(m, OP_Add, input_of(node, 0), input_of(node, 1)),
                     input_of(node, BIAS_ADD_SKIP));
    }
}

/* MultiHeadAttention has a CPU kernel, but not for a query or a key of [batch, length, heads,
 * operands, size] that holds the operands after it too. */
static bool unpack_attention(Match *m, Node *node)
{
    enum { PACKED_RANK = 5, OPERAND_AXIS = 3, OPERANDS = 3, MAX_INPUTS = 10 };
    static const int64_t flat[] = {0, 0, -1};
    const int first = rank_of(input_of(node, 0)) == PACKED_RANK ? 0 : 1;
    Value *packed = input_of(node, first), *inputs[MAX_INPUTS];
    if (!packed || rank_of(packed) != PACKED_RANK)
        return false;
    for (int i = 0; i < MAX_INPUTS; i++)
        inputs[i] = input_of(node, i);
    for (int i = first; i < OPERANDS; i++) {
        Value *part = emit(m, OP_Gather, IN(packed, constant_scalar(m, DT_INT64, i - first)),
                           ATTRS(INT_ATTR("axis", OPERAND_AXIS)));
        inputs[i] = apply(m, OP_Reshape, part, constant_ints(m, COUNT_OF(flat), flat));
    }
    return replace(m, result_of(m),
                   emit_like(m, node->op, node, (Inputs){MAX_INPUTS, inputs}, NO_ATTRS));
}

static bool rewrite(Match *m)
{
    claim(m, m->root);
    if (m->root->op == OP_MultiHeadAttention)
        return unpack_attention(m, m->root);
    Value *result = spelled_out(m, m->root);
    return result && replace(m, result_of(m), result);
}

static const Rule rule_spell_out = {
    .name = "spell-out",
    .stage = STAGE_LOCAL,
    .starts = {OP_NhwcConv, OP_GroupNorm, OP_SkipGroupNorm, OP_BiasSplitGelu, OP_BiasAdd,
               OP_MultiHeadAttention},
    .is_cleanup = true,
    .rewrite = rewrite,
};

static void spell_out(Job *job, void *context)
{
    static const Rule *const rules[] = {&rule_spell_out};
    uint64_t *count = context;
    Model *model = model_load(job, job->request.input);
    if (model_obstacle(model))
        return;
    model_import(model);
    Target target = target_new(&providers[PROVIDER_CPU], PRECISION_KEEP, model->opset);
    Outcome outcome =
        rewrite_model(model, &(RuleSet){.rules = rules, .n_rules = 1, .target = &target});
    if (!outcome.tallies.count)
        return;
    *count = outcome.tallies.at[0].count;
    facts_declare(model);
    model_export(model);
    Written written = model_write(model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_spell_out(const OnnxfuseJob *job, uint64_t *count, OnnxfuseError *error)
{
    *count = 0;
    return job_run(job, error, spell_out, count);
}
