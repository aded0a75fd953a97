/* cache = states W  =>  cache = repeat(distinct(states) W)
 *
 * A beam search repeats the encoder's states for each beam, and projecting them is most of a
 * decoder's first step. The cache keeps its shape and its values. */
#include "rewrite/forms.h"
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

typedef struct {
    FirstStep step;
    Runs runs;
} SourcesSite;

static bool emit_distinct(Match *m, const void *context)
{
    const SourcesSite *site = context;
    Value *owners = emit_binary(m, OP_Div, site->runs.rows, site->runs.length);
    for (size_t i = 0; i < site->step.sites.count; i++)
        emit_site(m, &site->step.sites.at[i], site->runs.distinct, owners);
    fused_as(m, site->runs.distinct);
    return true;
}

static const Form forms[] = {{"distinct", .emit = emit_distinct}};

/* With two beams. The copies that it adds stand for those that attention made of its operands. */
static Cost saving_of(const FirstStep *step)
{
    Cost saving = {0};
    for (size_t i = 0; i < step->sites.count * N_CACHES; i++)
        saving = cost_plus(saving, 0.5,
                           node_cost(step->sites.at[i / N_CACHES].of[i % N_CACHES].product));
    return saving;
}

static bool rewrite(Match *m)
{
    SourcesSite site = {.step = read_first_step(m->job, m->root->graph)};
    if (!site.step.sites.count || static_dim(site.step.states, 0) == 1)
        return false;
    m->site = site.step.sites.at[0].attention;
    if (!need_steps_opset(m))
        return false;
    Tradeoff tradeoff = {.whole = graph_cost(m->root->graph), .saving = saving_of(&site.step)};
    emit_before(m, m->site);
    site.runs = emit_runs(m, site.step.states);
    tradeoff.overhead = cost_plus(graph_cost(m->root->graph), -1, tradeoff.whole);
    return take_form(m, (FormChoice){&site, IN(site.step.states), .tradeoff = &tradeoff});
}

const Rule rule_equal_sources = {
    .name = "equal-sources",
    .summary = "Projects the encoder's hidden states once for all beams",
    .stage = STAGE_ROWS,
    .starts = {OP_Return},
    .needs = OP_MultiHeadAttention,
    .suits = target_has_rates,
    .rewrite = rewrite,
    FORMS(forms),
    .gains_unseen = true,
};
