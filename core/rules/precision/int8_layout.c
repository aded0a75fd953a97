/* f(Transpose(a), Transpose(b))  =>  Transpose(f(a, b))
 * for the Transposes after integer convolutions, and an f that works in either layout. A sweep goes
 * in order, so each such Transpose travels as far as the next convolution, where it cancels. */
#include "rules/precision/int8_layout.h"

#include "rules/precision/patches.h"
#include "rules/precision/sites.h"
#include "rules/rules.h"

#define MAX_STEPS 6 /* that are looked ahead or back */
#define MAX_VISITS 32

typedef bool HasChannelsLast;

/* The value that this one is the Transpose of, if that is one of ours. */
static Value *channels_last_twin(const Match *m, const Value *value)
{
    const Node *transpose = made_by(value, OP_Transpose);
    return transpose && MEMO_FIND(m->memo, HasChannelsLast, transpose) ? input_of(transpose, 0)
                                                                       : NULL;
}

Value *emit_channels_last(Match *m, Value *value)
{
    Value *twin = channels_last_twin(m, value);
    return twin ? twin : emit_axis_moved(m, value, 1, rank_of(value) - 1);
}

Value *emit_channels_first(Match *m, Value *value)
{
    Value *moved = emit_axis_moved(m, value, rank_of(value) - 1, 1);
    *MEMO(m->job, m->memo, HasChannelsLast, moved->producer) = true;
    return moved;
}

static bool takes_either_layout(const Node *node)
{
    bool takes = op_has(node->op, ELEMENTWISE) || node->op == OP_Concat ||
                 (node->op == OP_FastGelu && !input_of(node, GELU_BIAS));
    int rank = takes ? rank_of(node->outputs[0]) : 0;
    for (int i = 0; takes && i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        takes = !input || (rank_of(input) >= 0 && rank_of(input) <= rank);
    }
    return takes && rank > 2;
}

static bool is_dense_conv(const Node *node)
{
    return patch_of(node, &(Patch){0});
}

bool may_come_channels_last(const Match *m, const Value *value)
{
    for (int i = 0; i < MAX_STEPS && value && value->producer; i++) {
        if (channels_last_twin(m, value) || is_dense_conv(value->producer))
            return true;
        value = takes_either_layout(value->producer) ? input_of(value->producer, 0) : NULL;
    }
    return false;
}

static bool puts_channels_last(const Node *node)
{
    int perm[MAX_RANK];
    return node->op == OP_Transpose && transpose_perm(node, perm) &&
           perm[rank_of(input_of(node, 0)) - 1] == 1;
}

/* A residual stream may go on for long, and gets the benefit of the doubt. */
static bool stays_within(const Value *value, int steps, int *visits)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        if (steps == MAX_STEPS || ++*visits > MAX_VISITS)
            return true;
        if (user->op == OP_Shape || is_dense_conv(user) || puts_channels_last(user))
            continue;
        if (!takes_either_layout(user) || !stays_within(user->outputs[0], steps + 1, visits))
            return false;
    }
    return true;
}

bool may_stay_channels_last(const Value *value)
{
    return stays_within(value, 0, &(int){0});
}

static bool is_image(const Value *value)
{
    return value && !value->tensor && static_count(value) != 1;
}

static bool only_root_reads(const Match *m, const Value *value)
{
    FOR_USES (use, value) {
        job_tick(m->job);
        if (use->user != m->root)
            return false;
    }
    return true;
}

static bool feeds_dense_conv(const Value *value, int steps, int *visits)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        if (steps == MAX_STEPS || ++*visits > MAX_VISITS)
            return false;
        if (is_dense_conv(user) || puts_channels_last(user) ||
            (takes_either_layout(user) && feeds_dense_conv(user->outputs[0], steps + 1, visits)))
            return true;
    }
    return false;
}

/* It moves where that adds no Transpose, or where a later one may cancel. */
static bool gains_by_moving(const Match *m)
{
    bool follows_one = false, adds_none = true;
    for (int i = 0; i < m->root->n_inputs; i++) {
        const Value *input = input_of(m->root, i);
        bool is_ours = channels_last_twin(m, input) && rank_of(input) == rank_of(result_of(m));
        follows_one |= is_ours;
        adds_none &= !is_image(input) || (is_ours && only_root_reads(m, input));
    }
    return follows_one && (adds_none || feeds_dense_conv(result_of(m), 0, &(int){0}));
}

static Value *emit_operand(Match *m, Value *operand, int rank)
{
    if (!operand || static_count(operand) == 1)
        return operand;
    unsigned leading = (1U << (rank - rank_of(operand))) - 1;
    return emit_channels_last(
        m, leading ? emit_on_axes(m, OP_Unsqueeze, operand, leading, (Attr){0}) : operand);
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    if (!takes_either_layout(node) || !gains_by_moving(m))
        return false;
    int rank = rank_of(result_of(m)), axis = normal_axis(attr_int(node, "axis", 0), rank);
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = emit_operand(m, input_of(node, i), rank);
    Attr moved_axis =
        ATTR_IF(node->op == OP_Concat, INT_ATTR("axis", axis == 1 ? rank - 1 : axis - (axis > 1)));
    const Node *moved = emit_copy(m, node, (Inputs){node->n_inputs, inputs}, ATTRS(moved_axis));
    return axis >= 0 && replace(m, result_of(m), emit_channels_first(m, moved->outputs[0]));
}

const Rule rule_int8_layout = {
    .name = "int8-layout",
    .summary = "With precision=int8, stays channels-last between quantized Convs",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .needs = OP_MatMulIntegerToFloat,
    .is_cleanup = true,
    .rewrite = rewrite,
};
