/* Any arithmetic on shapes  =>  its normal form, which every use of the same sizes then shares */
#include "rules/rules.h"

#define MAX_STEPS 32

static bool is_emittable(const Match *m, const Value *value)
{
    if (!value || !value->producer || !value->n_contents || rank_of(value) > 1 ||
        value->type == DT_BOOL || made_by(value, OP_Identity))
        return false;
    for (int i = 0; i < value->n_contents; i++) {
        if (!can_emit_size(m, content_of(value, i)))
            return false;
    }
    return true;
}

/* A Range brings sizes into a device's memory without a copy, which its normal form would need. */
static bool comes_from_range(const Value *value, int *steps)
{
    const Node *node = value && value->n_contents ? value->producer : NULL;
    if (!node || node->op == OP_Shape || --*steps < 0)
        return false;
    bool comes = node->op == OP_Range;
    for (int i = 0; !comes && i < node->n_inputs; i++)
        comes = comes_from_range(input_of(node, i), steps);
    return comes;
}

static bool is_on_device(const Match *m, const Value *value)
{
    return m->target->provider->has_device_memory && comes_from_range(value, &(int){MAX_STEPS});
}

static bool is_read_on_host(const Node *node, int index)
{
    InputRole role = op_input(node->op, index).role;
    return role == INPUT_SIZES || role == INPUT_LENGTH;
}

static Value *normal_form(Match *m, const Value *value)
{
    const Sym *sizes[MAX_CONTENTS] = {0};
    for (int i = 0; i < value->n_contents; i++)
        sizes[i] = content_of(value, i);
    return emit_cast(
        m, rank_of(value) ? emit_sizes(m, value->n_contents, sizes) : emit_size(m, sizes[0]),
        value->type);
}

/* It works where the arithmetic ends, on the inputs of the first node that is not part of it. */
static bool rewrite(Match *m)
{
    Node *node = m->root;
    if (is_emittable(m, output_of(node, 0)) && !is_on_device(m, output_of(node, 0)))
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (is_emittable(m, input) && input->graph == node->graph &&
            (is_read_on_host(node, i) || !is_on_device(m, input)))
            replace_input(m, node, i, normal_form(m, input));
    }
    return true;
}

const Rule rule_shape_math = {
    .name = "shape-math",
    .summary = "Computes each dynamic dimension only once",
    .stage = STAGE_NORMALIZE,
    .is_cleanup = true,
    .rewrite = rewrite,
};
