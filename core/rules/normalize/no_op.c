/* Identity(x), x * 1, a Slice of everything, ...  =>  x */
#include "rules/rules.h"

/* The operand that the other, being this neutral constant, leaves as it is. */
static Value *beside_neutral(const Node *node, double neutral)
{
    if (is_scalar(input_of(node, 1), neutral))
        return input_of(node, 0);
    return op_has(node->op, COMMUTES) && is_scalar(input_of(node, 0), neutral) ? input_of(node, 1)
                                                                               : NULL;
}

static bool slices_forward(const Node *node)
{
    Ints steps;
    bool forward = list_operand(node, "steps", 4, &steps) != LIST_UNKNOWN;
    for (int i = 0; i < steps.count; i++)
        forward &= steps.at[i] > 0;
    return forward;
}

static bool pads_nothing(const Node *node)
{
    Ints pads;
    bool nothing = list_operand(node, "pads", 1, &pads) == LIST_KNOWN;
    for (int i = 0; i < pads.count; i++)
        nothing &= pads.at[i] == 0;
    return nothing;
}

static bool is_inference_dropout(const Node *node)
{
    const Value *training = input_of(node, DROPOUT_TRAINING), *mask = output_of(node, DROPOUT_MASK);
    return (!training || is_scalar(training, 0)) && (!mask || !mask->uses);
}

static Value *only_nonempty_part(const Node *node)
{
    Value *found = NULL;
    for (int i = 0; i < node->n_inputs; i++) {
        if (static_count(input_of(node, i)) == 0)
            continue;
        if (found)
            return NULL;
        found = input_of(node, i);
    }
    return found;
}

static bool is_lossless(DType from, DType to)
{
    if (from == DT_BOOL)
        return dtype_is_numeric(to);
    if (from == DT_INT32)
        return to == DT_INT64;
    return dtype_is_float(from) && dtype_is_float(to) && dtype_bits(from) < dtype_bits(to);
}

static Value *before_cast(const Node *node)
{
    Value *input = input_of(node, 0);
    const Node *widening = made_by(input, OP_Cast);
    DType type = node->outputs[0]->type;
    if (widening && input->type != type && is_lossless(input_of(widening, 0)->type, input->type))
        input = input_of(widening, 0);
    return type && input->type == type ? input : NULL;
}

/* The input that the node passes on, provided that the shapes turn out equal. */
static Value *passed_on(const Node *node)
{
    Value *input = input_of(node, 0);
    Number condition;
    switch (node->op) {
    case OP_Add:
    case OP_Sub:
    case OP_Or: return beside_neutral(node, 0);
    case OP_Mul:
    case OP_Div:
    case OP_Pow:
    case OP_And: return beside_neutral(node, 1);
    case OP_Where:
        return scalar_of(input, &condition) ? input_of(node, condition != 0 ? 1 : 2) : NULL;
    case OP_Concat: return only_nonempty_part(node);
    case OP_Slice: return slices_forward(node) ? input : NULL;
    case OP_Pad: return pads_nothing(node) ? input : NULL;
    case OP_Split: return node->n_outputs == 1 ? input : NULL;
    case OP_Expand:
    case OP_Tile: return input;
    default: return op_has(node->op, RESHAPES) ? input : NULL;
    }
}

/* The same, for the operators that keep any shape, known or not. */
static Value *passed_on_whole(const Node *node)
{
    Value *input = input_of(node, 0);
    switch (node->op) {
    case OP_Identity: return input;
    case OP_Dropout: return is_inference_dropout(node) ? input : NULL;
    case OP_Cast:
    case OP_CastLike: return before_cast(node);
    default:
        return op_has(node->op, VARIADIC) && node->op != OP_Einsum && node->n_inputs == 1 ? input
                                                                                          : NULL;
    }
}

static bool rewrite(Match *m)
{
    Node *node = m->root;
    if (node->op == OP_Return || node->op == OP_Unknown)
        return false;
    Value *result = result_of(m), *input = passed_on_whole(node);
    if (!input) {
        input = passed_on(node);
        if (!input || !same_shape(input, result))
            return false;
    }
    /* The writer would only put it back. */
    if (node->op == OP_Identity && value_is_output(result) &&
        !value_can_be_output(input, node->graph))
        return false;
    return replace(m, result, input);
}

const Rule rule_no_op = {
    .name = "no-op",
    .summary = "Removes nodes that return their input unchanged",
    .stage = STAGE_NORMALIZE,
    .is_cleanup = true,
    .rewrite = rewrite,
};
