/* cache = states W  =>  cache = repeat(distinct(states) W)
 *
 * A beam search repeats the encoder's states for each beam, and projecting them is most of a
 * decoder's first step. The cache keeps its shape and its values. */
#include "rules/generation/cross_attention.h"
#include "rules/rules.h"

static void emit_site(Match *m, const ProjectingSite *site, Value *distinct, Value *owners)
{
    Node *node = site->attention;
    Value *caches[N_CACHES];
    emit_before(m, node);
    for (int i = 0; i < N_CACHES; i++) {
        caches[i] = emit_binary(m, OP_Gather, emit_cache(m, &site->of[i], distinct), owners);
        replace(m, site->of[i].cache, caches[i]);
    }
    claim(m, node);
    replace(m, node->outputs[0],
            emit_like(m, OP_MultiHeadAttention, node,
                      IN(input_of(node, MHA_QUERY), caches[CACHE_KEYS], caches[CACHE_VALUES], NULL,
                         input_of(node, MHA_PADDING), input_of(node, MHA_SCORE_BIAS)),
                      NO_ATTRS));
}

static bool rewrite(Match *m)
{
    FirstStep step = read_first_step(m->job, m->root->graph);
    if (!step.sites.count || static_dim(step.states, 0) == 1 ||
        m->target->provider->has_device_memory)
        return false;
    m->site = step.sites.at[0].attention;
    if (!need_steps_opset(m))
        return false;
    emit_before(m, m->site);
    Runs runs = emit_runs(m, step.states);
    Value *owners = emit_binary(m, OP_Div, runs.rows, runs.length);
    for (size_t i = 0; i < step.sites.count; i++)
        emit_site(m, &step.sites.at[i], runs.distinct, owners);
    fused_as(m, runs.distinct);
    return true;
}

const Rule rule_equal_sources = {
    .name = "equal-sources",
    .summary = "Projects an encoder's states once where a batch repeats them for its beams",
    .stage = STAGE_ROWS,
    .starts = {OP_Return},
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
};
