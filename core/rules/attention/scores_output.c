/* MultiHeadAttention(...)  =>  the same, with its scores as a further output that nothing reads.
 *
 * WebGPU's flash kernel adds up each tile's scores in variables that it declares inside the loop
 * over the tiles. The provider's shader compiler for Vulkan zeroes those only once, so every tile
 * but the first starts from the weights of the one before. That kernel gives no scores, so a node
 * that is asked for them gets the plain one. */
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    int64_t fails_from = m->target->provider->flash_fails_from;
    if (output_of(node, MHA_SCORES) ||
        sym_at_most(dim_of(input_of(node, MHA_QUERY), 1), fails_from - 1))
        return false;
    if (output_of(node, MHA_PRESENT_KEY) && !input_of(node, MHA_PAST_KEY) &&
        m->target->provider->presents_need_past)
        return false;
    const Node *plain = emit_with_output(m, node, MHA_SCORES);
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i])
            replace(m, node->outputs[i], plain->outputs[i]);
    }
    return true;
}

static bool suits(const Target *target)
{
    return target->provider->flash_fails_from > 0;
}

const Rule rule_scores_output = {
    .name = "scores-output",
    .summary = "Avoids WebGPU's flash attention kernel, which is wrong on some GPUs",
    .stage = STAGE_BRANCHES,
    .starts = {OP_MultiHeadAttention},
    .is_cleanup = true,
    .suits = suits,
    .rewrite = rewrite,
};
