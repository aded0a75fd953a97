/* What `outputs` and `tokens` would save, found by supposing that the caller reads less. One token
 * is suggested only where the graph shows that its callers read no more. */
#include "base/list.h"
#include "base/text.h"
#include "rules/generation/cross_attention.h"
#include "rules/rows/demand.h"
#include "rules/rows/reading.h"
#include "target/cost.h"

#define WORTH_A_HINT 5 /* percent of the MatMuls' work */
#define SUPPOSED_PADDING 0.5
#define LONGEST_LIST 200 /* bytes of names */

static const Hint first_token = {
    "tokens=first", .detail = "computes the per-token outputs for the first token only"};
static const Hint last_token = {"tokens=last",
                                .detail = "computes the per-token outputs for the last token only, "
                                          "which is all that generation reads"};
static const Hint unpadded_tokens = {
    "tokens=unpadded", .detail = "skips the padding tokens, whose outputs become zeros"};

typedef struct {
    double one_token, unpadded; /* percent of the MatMuls' work that is done for only those */
    double spared;              /* multiplications, at REPORTED_SIZES and SUPPOSED_PADDING */
    bool has_integers;          /* among them */
} Saving;

static Saving saving_of(Demands *demands)
{
    if (!demands_analyze(demands))
        return (Saving){0};
    Region one = region_measure(demands, READ_POSITION);
    Region unpadded = region_measure(demands, READ_SELECTED);
    bool packs = packing_pays(demands->m->target, &unpadded);
    double packed = packs ? unpadded.work : 0;
    return (Saving){100 * one.work / one.all_work, 100 * packed / one.all_work,
                    one.work * (1 - 1 / REPORTED_SIZES.length) + packed * SUPPOSED_PADDING,
                    one.integer_work + unpadded.integer_work > 0};
}

/* There is no estimate under a lower precision, which has other rates. */
static void suggest_reading(Match *m, Hint hint, Saving now, Saving then)
{
    Cost whole = cost_plus(graph_cost(m->root->graph), -1,
                           work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = now.spared}));
    double speedup = estimated_speedup(
        m->target, whole, work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = then.spared - now.spared}));
    if (speedup > 1 && m->target->precision == PRECISION_KEEP && !then.has_integers)
        hint.speedup = speedup;
    hint.workload =
        then.unpadded > now.unpadded ? "a batch that is half padding" : "a sequence of 128 tokens";
    suggest(m, hint);
}

/* If the caller read `kind` of each per-token output. */
static Saving saving_if(Match *m, const int *axes, ReadKind kind)
{
    Demand *given = NEW_ARRAY(m->job, Demand, m->root->n_inputs);
    Demands demands = {m, m->root->graph, .given = given};
    for (int i = 0; i < m->root->n_inputs; i++) {
        const Value *output = input_of(m->root, i);
        if (axes[i] < 0 || (kind == READ_SELECTED && axes[i] != 1))
            given[i] = DEMAND_ALL;
        else if (kind == READ_SELECTED)
            given[i] = demand_of_reader(&demands, dim_of(output, 0), dim_of(output, 1),
                                        (Reader){.kind = READER_NONZERO});
        else
            given[i] = (Demand){kind, .axis = axes[i]};
    }
    return saving_of(&demands);
}

/* Whether the option reads the name back as it is, once a report has shown it. */
static bool can_be_listed(Job *job, const char *name)
{
    char *shown = job_format(job, "%.*s", LONGEST_LIST, name);
    ListItem item = {0};
    text_make_printable(shown);
    return text_equal(shown, name) && list_next(name, &item) && item.length == strlen(name);
}

static void hint_at_outputs(Match *m, const int *axes, Saving now)
{
    const char *names = NULL;
    for (int i = 0; i < m->root->n_inputs; i++) {
        const char *name = text_or_empty(m->root->graph->proto->output[i]->name);
        if (axes[i] >= 0)
            continue;
        if (is_cache_output(input_of(m->root, i)) || !can_be_listed(m->job, name) ||
            (names && strlen(names) > LONGEST_LIST))
            return;
        names = names ? job_format(m->job, "%s,%s", names, name) : name;
    }
    Saving saving = names ? saving_if(m, axes, READ_NONE) : now;
    double share = saving.one_token + saving.unpadded;
    if (share - now.one_token - now.unpadded >= WORTH_A_HINT)
        suggest_reading(
            m,
            (Hint){job_format(m->job, "outputs=%s", names),
                   .detail =
                       "drops the per-token outputs, and skips the tokens that only they need"},
            now, saving);
}

static bool has_masked_output(const Match *m, const int *axes)
{
    for (int i = 0; i < m->root->n_inputs; i++) {
        if (axes[i] > 0 && padding_input(m->model, input_of(m->root, i), axes[i]).input)
            return true;
    }
    return false;
}

static bool knows_last_tokens(const Match *m, const int *axes)
{
    for (int i = 0; i < m->root->n_inputs; i++) {
        Value *output = input_of(m->root, i);
        if (axes[i] >= 0 && other_padding_input(m->model, output, axes[i]) &&
            !padding_input(m->model, output, axes[i]).input)
            return false;
    }
    return true;
}

/* As a pooler does, which shows that the first token sums up its sequence. */
static bool reads_first_token(Match *m, const int *axes)
{
    Demands demands = {m, m->root->graph, .given = NULL};
    for (int i = 0; i < m->root->n_inputs; i++) {
        FOR_USES (use, input_of(m->root, i)) {
            Demand picked;
            if (axes[i] >= 0 && use == use->user->inputs &&
                picks_position(&demands, use->user, &picked) && picked.axis == axes[i] &&
                !picked.places && picked.position == 0)
                return true;
        }
    }
    return false;
}

/* As the encoder's hidden states are: a sequence of vectors that no output follows. */
static bool is_other_sequence(const Match *m, const Value *input, const int *axes)
{
    bool is_other = rank_of(input) == 3 && dtype_is_float(input->type);
    for (int i = 0; is_other && i < m->root->n_inputs; i++)
        is_other =
            axes[i] < 0 || !sym_equal(dim_of(input_of(m->root, i), axes[i]), dim_of(input, 1));
    return is_other;
}

/* The decoder of an encoder-decoder model starts from a token or a few. */
static bool takes_prompts(const Match *m, const int *axes)
{
    const Graph *graph = m->root->graph;
    FOR_NODES (node, graph) {
        if (reads_stored_states(node))
            return false;
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (is_other_sequence(m, graph->inputs.at[i], axes))
            return false;
    }
    return true;
}

void hint_at_options(Match *m)
{
    typedef bool Hinted;
    Hinted *hinted = MEMO(m->job, m->job_memo, Hinted, m->model);
    if (*hinted || m->root->graph->owner || !m->model->n_nodes_of[OP_MatMul])
        return;
    *hinted = true;
    const int *axes = token_axes(m->model);
    bool has_tokens = false, has_cache = false;
    for (int i = 0; i < m->root->n_inputs; i++) {
        has_tokens |= axes[i] >= 0;
        has_cache |= is_cache_output(input_of(m->root, i));
    }
    if (!has_tokens)
        return;
    Saving now = saving_of(&(Demands){m, m->root->graph, .given = NULL});
    hint_at_outputs(m, axes, now);
    Saving then = saving_if(m, axes, READ_POSITION);
    if (then.one_token - now.one_token >= WORTH_A_HINT &&
        (has_cache ? takes_prompts(m, axes) && knows_last_tokens(m, axes)
                   : reads_first_token(m, axes)))
        suggest_reading(m, has_cache ? last_token : first_token, now, then);
    then = saving_if(m, axes, READ_SELECTED);
    if (then.unpadded - now.unpadded >= WORTH_A_HINT && has_masked_output(m, axes))
        suggest_reading(m, unpadded_tokens, now, then);
}
