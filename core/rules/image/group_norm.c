/* Reshape(InstanceNormalization(x as [batch, groups, rest])) * gamma + beta, or GroupNormalization,
 * and a SiLU after either  =>  GroupNorm on x with its channels last */
#include "rules/image/channels.h"
#include "rules/rules.h"

typedef struct {
    Value *result;
    int64_t groups, channels;
    Number *gamma, *beta; /* for each channel, with every scale and shift so far folded in */
} GroupNorm;

/* Applies a scale or a shift that has one element for each channel, for each group, or in all. */
static void fold(GroupNorm *norm, Op op, const Tensor *operand)
{
    const void *bytes = tensor_bytes(operand);
    for (int64_t c = 0; c < norm->channels; c++) {
        Number value = number_load(operand->type, bytes,
                                   (size_t)(c / (norm->channels / (int64_t)operand->count)));
        norm->gamma[c] *= op == OP_Mul ? value : 1;
        norm->beta[c] = op == OP_Mul ? norm->beta[c] * value : norm->beta[c] + value;
    }
}

static bool need_own_parameters(Match *m, GroupNorm *norm)
{
    bool per_channel = m->root->op == OP_GroupNormalization && m->model->opset >= 21;
    for (int i = 1; i <= 2; i++) {
        const Value *parameter = input_of(m->root, i);
        if (!need_constant(m, parameter, "parameter"))
            return false;
        if (static_count(parameter) != (per_channel ? norm->channels : norm->groups) ||
            !dtype_is_float(parameter->type))
            return decline(m, WHY_SHAPE, "'%.200s' has the wrong length", value_label(parameter));
        fold(norm, i == 1 ? OP_Mul : OP_Add, parameter->tensor);
    }
    return true;
}

static bool is_per_channel(const Value *operand, const Value *x, int64_t channels)
{
    int64_t count = static_count(operand);
    return operand->tensor && rank_of(operand) <= rank_of(x) && operand->type == x->type &&
           (count == 1 || (count == channels && static_dim(operand, 1 - rank_of(x)) == channels));
}

static void absorb(Match *m, GroupNorm *norm, Op op)
{
    Node *user = sole_user(norm->result);
    if (!user || user->op != op ||
        !is_per_channel(other_input(user, norm->result), norm->result, norm->channels))
        return;
    fold(norm, op, other_input(user, norm->result)->tensor);
    claim(m, user);
    norm->result = user->outputs[0];
}

static bool absorb_silu(Match *m, GroupNorm *norm)
{
    Node *user = sole_user(norm->result);
    if (!user || user->op != OP_QuickGelu || attr_float(user, "alpha", 1.702F) != 1)
        return false;
    claim(m, user);
    norm->result = user->outputs[0];
    return true;
}

/* The value that has the channels on axis 1. Groups are contiguous runs of it, whatever shape they
 * were cut from. */
static Value *find_ungrouped(Match *m)
{
    Value *normalized = result_of(m);
    if (m->root->op == OP_GroupNormalization)
        return normalized;
    FOR_USES (use, normalized) {
        Node *user = use->user;
        if (user->op == OP_Reshape && user->graph == m->root->graph &&
            rank_of(user->outputs[0]) >= 3 &&
            sym_equal(dim_of(user->outputs[0], 0), dim_of(normalized, 0))) {
            claim(m, user);
            return user->outputs[0];
        }
    }
    return NULL;
}

static bool need_groups(Match *m, const GroupNorm *norm)
{
    const Provider *provider = provider_for(m->target, OP_GroupNorm);
    if (norm->groups <= 0 || norm->channels <= 0 || norm->channels % norm->groups)
        return decline(m, WHY_SHAPE_UNKNOWN,
                       "the channels of %s are not a fixed multiple of the groups",
                       shape_format(m->job, &norm->result->shape));
    int64_t per_group = norm->channels / norm->groups;
    return (per_group % 2 == 0 && per_group <= provider->max_group_channels) ||
           (provider == m->target->provider &&
            decline(m, WHY_SHAPE,
                    "a group has %lld channels, and the kernel takes an even number up to %lld",
                    (long long)per_group, (long long)provider->max_group_channels));
}

static Value *channel_vector(Match *m, const GroupNorm *norm, const Number *values)
{
    return constant(m, tensor_from_numbers(&m->model->tensors,
                                           (TensorType){DT_FLOAT, 1, &norm->channels}, values));
}

/* The kernel wants rank 4, so other ranks go through as [batch, channels, 1, rest]. */
static Shape as_image(const Match *m, const Value *value)
{
    Shape shape = shape_of(value);
    if (shape.rank == IMAGE_RANK)
        return shape;
    return SHAPE(shape.dim[0], shape.dim[1], size_of(m, 1),
                 shape_span(m->model->symbols, &shape, 2, shape.rank));
}

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, 0);
    GroupNorm norm = {.result = find_ungrouped(m)};
    if (!norm.result || !need_rank(m, x) || rank_of(x) < 2)
        return false;
    norm.groups = m->root->op == OP_GroupNormalization ? attr_int(m->root, "num_groups", 0)
                                                       : static_dim(x, 1);
    norm.channels = static_dim(norm.result, 1);
    if (!need_groups(m, &norm))
        return false;
    norm.gamma = NEW_ARRAY(m->job, Number, norm.channels);
    norm.beta = NEW_ARRAY(m->job, Number, norm.channels);
    for (int64_t c = 0; c < norm.channels; c++)
        norm.gamma[c] = 1;
    if (!need_own_parameters(m, &norm))
        return false;
    claim(m, m->root);
    absorb(m, &norm, OP_Mul);
    absorb(m, &norm, OP_Add);
    bool silu = absorb_silu(m, &norm);

    const Node *grouping = m->root->op == OP_InstanceNormalization ? made_by(x, OP_Reshape) : NULL;
    Value *image = emit_reshape(m, grouping ? input_of(grouping, 0) : x, as_image(m, norm.result));
    Value *y =
        emit_fused(m, OP_GroupNorm,
                   IN(emit_transpose(m, image, IMAGE_RANK, TO_CHANNELS_LAST),
                      channel_vector(m, &norm, norm.gamma), channel_vector(m, &norm, norm.beta)),
                   ATTRS(INT_ATTR("groups", norm.groups), INT_ATTR("activation", silu),
                         FLOAT_ATTR("epsilon", attr_float(m->root, "epsilon", 1e-5F))),
                   1)
            ->outputs[0];
    note(m, (Note){"groups", .number = norm.groups});
    return replace(m, norm.result,
                   emit_reshape(m, emit_transpose(m, y, IMAGE_RANK, TO_CHANNELS_FIRST),
                                shape_of(norm.result)));
}

const Rule rule_group_norm = {
    .name = "group-norm",
    .summary = "Fuses group normalization and a following SiLU into GroupNorm",
    .stage = STAGE_CHANNELS_LAST,
    .starts = {OP_InstanceNormalization, OP_GroupNormalization},
    .needs = OP_GroupNorm,
    .rewrite = rewrite,
};
