/* What `outputs` and `tokens` would save, found by supposing that the caller reads less. One token
 * is suggested only where the graph shows that its callers read no more. */
#include "base/text.h"
#include "rules/rows/demand.h"
#include "rules/rows/reading.h"
#include "target/cost.h"

#define WORTH_A_HINT 5 /* percent of the products' work */
#define SUPPOSED_PADDING 0.5

typedef struct {
    double one_token, unpadded; /* percent of the products' work that is done for only those */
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

/* The end of a hint's sentence. It is empty under a lower precision, which has other rates. */
static const char *estimate(Match *m, Saving now, Saving then)
{
    Cost whole = cost_plus(graph_cost(m->root->graph), -1,
                           work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = now.spared}));
    double speedup = estimated_speedup(
        m->target, whole, work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = then.spared - now.spared}));
    if (speedup <= 1 || m->target->precision != PRECISION_KEEP || then.has_integers)
        return "";
    return job_format(m->job, "; %s runs an estimated %.1f times as fast",
                      then.unpadded > now.unpadded ? "a batch that is half padding" : "a long text",
                      speedup);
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

static void hint_at_outputs(Match *m, const int *axes, Saving now)
{
    const char *names = NULL;
    for (int i = 0; i < m->root->n_inputs; i++) {
        const char *name = text_or_empty(m->root->graph->proto->output[i]->name);
        if (axes[i] < 0 &&
            (is_cache_output(input_of(m->root, i)) || (names && strlen(names) > 200)))
            return;
        if (axes[i] < 0)
            names = names ? job_format(m->job, "%s,%s", names, name) : name;
    }
    Saving saving = names ? saving_if(m, axes, READ_NONE) : now;
    double share = saving.one_token + saving.unpadded;
    if (share - now.one_token - now.unpadded >= WORTH_A_HINT)
        suggest(m, job_format(m->job, "outputs=%s", names),
                "if the per-token outputs are not read, %.0f%% of the products' work can leave out "
                "padded or unread tokens%s",
                share, estimate(m, now, saving));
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
        (has_cache ? knows_last_tokens(m, axes) : reads_first_token(m, axes)))
        suggest(m, has_cache ? "tokens=last" : "tokens=first",
                "if only the %s token is read, %.0f%% of the products' work is done for it alone%s",
                has_cache ? "last" : "first", then.one_token, estimate(m, now, then));
    then = saving_if(m, axes, READ_SELECTED);
    if (then.unpadded - now.unpadded >= WORTH_A_HINT && has_masked_output(m, axes))
        suggest(m, "tokens=unpadded",
                "if padded tokens are not read, %.0f%% of the products' work can leave them out%s",
                then.unpadded, estimate(m, now, then));
}
