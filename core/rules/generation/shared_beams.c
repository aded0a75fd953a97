/* The option beams=shared: the cache of an encoder's states has one row for each run of equal
 * states, and the beams of a run are query rows of one attention. The cache is then read once a
 * step, and not once for each beam. Masks stay as they are, so a run's masks may differ. */
#include "rules/generation/cross_attention.h"
#include "rules/rules.h"
#include "target/needs.h"

/* So that the release declines no step after another has been changed. */
#define SINCE_FOLDED_MASKS MAX(SINCE_CROSS_PADDING, MAX(SINCE_BIAS_PER_BATCH, SINCE_BROADCAST_BIAS))

typedef struct {
    bool is_made;
    size_t n_projecting, n_reading; /* sites */
    bool is_merged;                 /* some site is in a branch */
    const char *obstacle;
    Memo seen; /* the stored caches, which many sites may read */
} BeamSurvey;

static bool gives_rows(const Node *shape)
{
    FOR_USES (use, shape->outputs[0]) {
        Ints axes;
        if (use->user->op != OP_Gather || !ints_of(input_of(use->user, GATHER_INDICES), &axes))
            return true;
        for (int i = 0; i < axes.count; i++) {
            if (axes.at[i] <= 0)
                return true;
        }
    }
    return false;
}

static bool is_only_attended(const Value *stored)
{
    FOR_USES (use, stored) {
        const Node *user = use->user;
        bool is_cache = use == &user->inputs[MHA_KEY] || use == &user->inputs[MHA_VALUE];
        if (user->op == OP_Shape ? gives_rows(user) : !reads_stored_states(user) || !is_cache)
            return false;
    }
    return !stored->initializer;
}

static void survey_stored(Job *job, const Value *stored, BeamSurvey *survey)
{
    typedef bool Seen;
    Seen *seen = MEMO(job, &survey->seen, Seen, stored);
    if (!*seen && !is_only_attended(stored))
        survey->obstacle = "another node reads the cross-attention KV cache, or its batch size";
    *seen = true;
}

/* Whether it goes to the caller, and to no node but `reader`. */
static bool is_only_returned(const Value *cache, const Node *reader)
{
    const Node *owner = cache->graph->owner;
    FOR_USES (use, cache) {
        if (use->user == reader)
            continue;
        if (use->user != cache->graph->exit)
            return false;
        const Value *outer = owner ? output_of(owner, (int)(use - use->user->inputs)) : NULL;
        if (outer && (owner->op != OP_If || !is_only_returned(outer, NULL)))
            return false;
    }
    return true;
}

static void survey_graph(Job *job, const Graph *graph, BeamSurvey *survey)
{
    FirstStep step = read_first_step(job, graph);
    size_t n_before = survey->n_projecting + survey->n_reading;
    survey->n_projecting += step.sites.count;
    if (step.has_other_states)
        survey->obstacle = "the decoder attends to the hidden states of several encoders";
    for (size_t i = 0; i < step.sites.count * N_CACHES; i++) {
        const ProjectingSite *site = &step.sites.at[i / N_CACHES];
        if (!is_only_returned(site->of[i % N_CACHES].cache, site->attention))
            survey->obstacle = "another node reads the KV cache that the first decode step makes";
    }
    FOR_NODES (node, graph) {
        if (!reads_stored_states(node))
            continue;
        survey->n_reading++;
        survey_stored(job, input_of(node, MHA_KEY), survey);
        survey_stored(job, input_of(node, MHA_VALUE), survey);
    }
    survey->is_merged |= graph->owner && survey->n_projecting + survey->n_reading > n_before;
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_bodies; i++)
            survey_graph(job, node->bodies[i], survey);
    }
}

static bool has_size_named(const Model *model, const char *name)
{
    const Sym *size = sym_named(model->symbols, name);
    bool has = false;
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.at[i];
        for (int axis = 0; axis < rank_of(input); axis++)
            has |= sym_equal(dim_of(input, axis), size);
    }
    return has;
}

/* Taken once, before any step changes: a step that shares rows needs all later ones to. */
static const BeamSurvey *survey_of(Match *m)
{
    BeamSurvey *survey = MEMO(m->job, m->job_memo, BeamSurvey, m->model);
    if (survey->is_made)
        return survey;
    survey->is_made = true;
    survey_graph(m->job, m->model->graph, survey);
    if (survey->is_merged && survey->n_projecting != survey->n_reading)
        survey->obstacle = "not all cross-attention is fused, both with and without the KV cache";
    if (survey->n_reading && has_size_named(m->model, STORED_ROWS))
        survey->obstacle = "an input has the dimension '" STORED_ROWS "' already";
    if (m->target->runtime < SINCE_FOLDED_MASKS)
        survey->obstacle = job_format(m->job, "the masks that it makes need ONNX Runtime %s",
                                      release_name(SINCE_FOLDED_MASKS).text);
    if (m->target->provider->has_device_memory)
        survey->obstacle = "the provider's kernels need a copy of the keys for each beam";
    /* A first step by itself gets no hint: its later step may not be able to follow. */
    if (!m->target->shares_beams && !survey->obstacle && survey->n_reading)
        suggest(m, "beams=shared",
                "if the caller passes the encoder's cache on as it is, as Optimum does, a beam "
                "search reads it once a step, and not once for each beam");
    return survey;
}

static Value *emit_sizes_at(Match *m, Value *value, int count, const int64_t *axes)
{
    return emit_binary(m, OP_Gather, emit_unary(m, OP_Shape, value), constant_ints(m, count, axes));
}

static Value *emit_joined(Match *m, Inputs parts)
{
    return emit(m, OP_Concat, parts, ATTRS(INT_ATTR("axis", 0)));
}

/* The sizes of a step, which all of its layers have. */
typedef struct {
    Value *given;  /* [batch, queries] */
    Value *folded; /* [sources, beams * queries] */
} Folding;

static Folding emit_folding(Match *m, Value *query, Value *sources)
{
    offer_sizes(m, query);
    Value *given = emit_sizes(m, 2, shape_of(query).dim);
    const Sym *count = sym_mul(dim_of(query, 0), dim_of(query, 1));
    Value *each = emit_binary(m, OP_Div, emit_sizes(m, 1, &count), sources);
    return (Folding){given, emit_joined(m, IN(sources, each))};
}

/* With new sizes for the first two axes. A 0 keeps an axis as it is, also where it is empty. */
static Value *emit_regrouped(Match *m, Value *value, Value *sizes, int rank)
{
    Value *kept = constant_ints(m, rank - 2, (const int64_t[MAX_RANK]){0});
    return emit_binary(m, OP_Reshape, value, emit_joined(m, IN(sizes, kept)));
}

/* [batch or 1, queries or 1, ...] as [sources, beams * queries, ...]. */
static Value *fold_mask(Match *m, const Folding *folding, Value *mask, int rank)
{
    Value *ones = constant_ints(m, rank - 2, (const int64_t[]){1, 1});
    mask = emit_binary(m, OP_Expand, mask, emit_joined(m, IN(folding->given, ones)));
    return emit_regrouped(m, mask, folding->folded, rank);
}

static void fold_attention(Match *m, Node *node, const Folding *folding, Value *const caches[])
{
    static const int swapped[] = {0, 2, 1, 3};
    Value *padding = input_of(node, MHA_PADDING), *bias = input_of(node, MHA_SCORE_BIAS);
    if (padding)
        padding =
            fold_mask(m, folding, emit_on_axes(m, OP_Unsqueeze, padding, 1U << 1, (Attr){0}), 3);
    if (bias)
        bias = emit_transpose(m, fold_mask(m, folding, emit_transpose(m, bias, 4, swapped), 4), 4,
                              swapped);
    Value *query = emit_regrouped(m, input_of(node, MHA_QUERY), folding->folded, 3);
    Value *result = emit_like(
        m, OP_MultiHeadAttention, node,
        IN(query, caches[CACHE_KEYS], caches[CACHE_VALUES], NULL, padding, bias), NO_ATTRS);
    claim(m, node);
    replace(m, node->outputs[0], emit_regrouped(m, fused_as(m, result), folding->given, 3));
}

static void declare_made_rows(const Value *cache)
{
    FOR_USES (use, cache) {
        int index = (int)(use - use->user->inputs);
        if (use->user != cache->graph->exit)
            continue;
        facts_declare_output_rows(cache->graph, index, MADE_ROWS);
        if (cache->graph->owner && output_of(cache->graph->owner, index))
            declare_made_rows(output_of(cache->graph->owner, index));
    }
}

static void share_first_step(Match *m, const FirstStep *step)
{
    emit_before(m, step->sites.at[0].attention);
    Value *distinct = emit_runs(m, step->states).distinct;
    Value *sources = emit_sizes_at(m, distinct, 1, (const int64_t[]){0});
    for (size_t i = 0; i < step->sites.count; i++) {
        const ProjectingSite *site = &step->sites.at[i];
        Value *caches[N_CACHES];
        emit_before(m, site->attention);
        for (int k = 0; k < N_CACHES; k++) {
            caches[k] = emit_cache(m, &site->of[k], distinct);
            declare_made_rows(site->of[k].cache);
            replace(m, site->of[k].cache, caches[k]);
        }
        Folding folding = emit_folding(m, input_of(site->attention, MHA_QUERY), sources);
        fold_attention(m, site->attention, &folding, caches);
    }
}

/* The new name takes from the facts that the cache has the batch's rows. */
static void share_later_step(Match *m, const NodeList *sites)
{
    for (size_t i = 0; i < sites->count; i++) {
        facts_declare_input_rows(input_of(sites->at[i], MHA_KEY), STORED_ROWS);
        facts_declare_input_rows(input_of(sites->at[i], MHA_VALUE), STORED_ROWS);
    }
    emit_before(m, sites->at[0]);
    Value *sources = emit_sizes_at(m, input_of(sites->at[0], MHA_KEY), 1, (const int64_t[]){0});
    for (size_t i = 0; i < sites->count; i++) {
        Node *node = sites->at[i];
        emit_before(m, node);
        Folding folding = emit_folding(m, input_of(node, MHA_QUERY), sources);
        fold_attention(m, node, &folding,
                       (Value *[]){input_of(node, MHA_KEY), input_of(node, MHA_VALUE)});
    }
}

static bool rewrite(Match *m)
{
    typedef bool BeamsShared;
    const Graph *graph = m->root->graph;
    const BeamSurvey *survey = survey_of(m);
    BeamsShared *is_shared = MEMO(m->job, m->job_memo, BeamsShared, graph);
    if (!m->target->shares_beams || *is_shared)
        return false;
    FirstStep step = read_first_step(m->job, graph);
    NodeList readers = {0};
    FOR_NODES (node, graph) {
        if (reads_stored_states(node))
            PUSH(m->job, &readers, node);
    }
    if (!step.sites.count && !readers.count)
        return false;
    m->site = readers.count ? readers.at[0] : step.sites.at[0].attention;
    if (survey->obstacle)
        return decline(m, WHY_STRUCTURE, "%s", survey->obstacle);
    if (!need_steps_opset(m))
        return false;
    *is_shared = true;
    if (step.sites.count)
        share_first_step(m, &step);
    if (readers.count)
        share_later_step(m, &readers);
    return true;
}

const Rule rule_shared_beams = {
    .name = "shared-beams",
    .summary = "With beams=shared, shares the cross-attention KV cache between beams",
    .stage = STAGE_ROWS,
    .starts = {OP_Return},
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
};
