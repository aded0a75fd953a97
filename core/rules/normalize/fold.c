/* f(constants), or shape arithmetic whose result is known  =>  a constant */
#include "facts/evaluate.h"
#include "rules/rules.h"

/* About what a node takes in the file, and room for any shape. */
#define FREE_BYTES 256

static bool is_only_user(const Node *node, const Value *value)
{
    FOR_USES (use, value) {
        if (use->user != node)
            return false;
    }
    return true;
}

/* The results may be no larger than the constants that go with the node. */
static bool would_swell(const Node *node)
{
    uint64_t room = FREE_BYTES;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && input->tensor && input->uses == &node->inputs[i] && is_only_user(node, input))
            room += input->tensor->bytes;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        const Value *output = node->outputs[i];
        int64_t count = output ? static_count(output) : 0;
        uint64_t bytes = output ? (uint64_t)count * dtype_size(output->type) : 0;
        if (count < 0 || bytes > room)
            return true;
        room -= bytes;
    }
    return false;
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    if (node->op == OP_Return || node->op == OP_Identity || op_has(node->op, MAY_BE_RANDOM) ||
        node->n_bodies)
        return false;
    const Value *first = input_of(node, 0);
    if ((!result_of(m)->n_contents && !(first && first->tensor)) || would_swell(node))
        return false;
    for (int i = 0; i < node->n_outputs; i++) {
        if (!node->outputs[i])
            continue;
        const Tensor *tensor = evaluate_output(node, i);
        if (!tensor)
            return false;
        replace(m, node->outputs[i], constant(m, tensor));
    }
    return true;
}

const Rule rule_fold = {
    .name = "fold",
    .summary = "Folds constants, unless that enlarges the file",
    .stage = STAGE_NORMALIZE,
    .is_cleanup = true,
    .rewrite = rewrite,
};
