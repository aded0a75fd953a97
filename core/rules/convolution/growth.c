/* Shares max_growth out among a model's convolutions.
 *
 * A site's forms make a ladder, on which each step stores more weights. The steps of all sites are
 * granted in the order of the multiplications that they save for each byte. */
#include <stdlib.h>

#include "rules/convolution/convolution.h"

typedef struct {
    int64_t planes;
    int64_t outputs; /* that one product in each plane serves */
} Rung;

typedef struct {
    uint64_t bytes;
} Allowance;

typedef struct {
    Allowance *allowance; /* of its site */
    uint64_t growth;
    double gain; /* for each byte beyond the step before */
    size_t order;
} Upgrade;

typedef struct {
    Match *m;
    VEC(Upgrade) upgrades;
    uint64_t spent;
} Budget;

/* The form in which a site has stored some weights. */
typedef struct {
    ConvolutionKind kind;
    int64_t planes;
} Stored;

static uint64_t freed_bytes(const Convolution *conv)
{
    return conv->shares_weights ? 0 : conv->weights->bytes;
}

uint64_t growth_of(const Convolution *conv, int64_t planes)
{
    uint64_t bytes = (uint64_t)planes * (conv->weights->bytes / (uint64_t)conv->n_taps);
    return bytes - MIN(freed_bytes(conv), bytes);
}

void record_growth(Match *m, const Convolution *conv, int64_t planes)
{
    Stored *stored = MEMO(m->job, m->job_memo, Stored, conv->weights);
    if (stored->kind == conv->kind && stored->planes == planes)
        m->model->growth -= MIN(freed_bytes(conv), m->model->growth);
    else
        m->model->growth += growth_of(conv, planes);
    *stored = (Stored){conv->kind, planes};
}

static void add_ladder(Budget *budget, const Convolution *conv, const Rung *rungs, size_t count)
{
    Match *m = budget->m;
    double pairs = usual_count(&REPORTED_SIZES, conv->node->outputs[0]) * (double)conv->n_channels;
    double last_products = (double)conv->n_taps, last_growth = 0;
    for (size_t i = 0; i < count; i++) {
        double products = (double)rungs[i].planes / (double)rungs[i].outputs;
        uint64_t growth = growth_of(conv, rungs[i].planes);
        double gain = pairs * (last_products - products) / MAX((double)growth - last_growth, 1);
        Upgrade upgrade = {MEMO(m->job, m->memo, Allowance, conv->node), growth, gain,
                           budget->upgrades.count};
        PUSH(m->job, &budget->upgrades, upgrade);
        last_products = products;
        last_growth = (double)growth;
    }
}

static void add_site(Budget *budget, const Convolution *conv)
{
#define LISTED(length) length,
    static const int64_t lengths[] = {BLOCK_LENGTHS(LISTED)};
    static const Rung tiles[] = {{16, 4}, {36, 16}};
    Rung blocks[COUNT_OF(lengths)];
    size_t n_blocks = 0;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        if (block_suits(lengths[i], conv->n_taps))
            blocks[n_blocks++] = (Rung){block_products(lengths[i]), lengths[i] - conv->n_taps + 1};
    }
    if (conv->kind == KIND_LINE)
        add_ladder(budget, conv, blocks, n_blocks);
    else /* phases store as much as small tiles */
        add_ladder(budget, conv, tiles, conv->kind == KIND_SQUARE ? COUNT_OF(tiles) : 1);
}

/* Weights that look transformed count as spent, in full. So a second run has no more to spend than
 * the first had left. */
static uint64_t transformed_bytes(const Node *node)
{
    const Node *user = node->op == OP_Conv ? sole_user(node->outputs[0]) : NULL;
    bool is_phase = user && user->op == OP_Concat && static_dim(input_of(node, 1), -1) == 2;
    uint64_t bytes = 0;
    for (int i = 0; (is_phase || node->op == OP_MatMul) && i < 2; i++) {
        const Value *weights = input_of(node, i);
        if (rank_of(weights) != (is_phase ? 4 : 3))
            continue;
        if (weights->tensor)
            bytes += weights->tensor->bytes;
        else if (is_mixed_on_load(weights))
            bytes += (uint64_t)MAX(static_count(weights), 0) * sizeof(float);
    }
    return bytes;
}

static void survey(Budget *budget, const Graph *graph)
{
    FOR_NODES (node, graph) {
        Convolution conv = convolution_of(node);
        job_tick(budget->m->job);
        if (conv.kind)
            add_site(budget, &conv);
        budget->spent += transformed_bytes(node);
        for (int i = 0; i < node->n_bodies; i++)
            survey(budget, node->bodies[i]);
    }
}

static int by_gain(const void *left, const void *right)
{
    const Upgrade *a = left, *b = right;
    if (a->gain != b->gain)
        return a->gain > b->gain ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static uint64_t left_of(const Match *m, uint64_t spent)
{
    return m->target->max_growth - MIN(spent, m->target->max_growth);
}

static void share_out(Match *m)
{
    Budget budget = {.m = m};
    survey(&budget, m->model->graph);
    if (budget.upgrades.count)
        qsort(budget.upgrades.at, budget.upgrades.count, sizeof(Upgrade), by_gain);
    for (size_t i = 0; i < budget.upgrades.count; i++) {
        const Upgrade *upgrade = &budget.upgrades.at[i];
        uint64_t more = upgrade->growth - MIN(upgrade->allowance->bytes, upgrade->growth);
        if (more <= left_of(m, budget.spent)) {
            upgrade->allowance->bytes += more;
            budget.spent += more;
        }
    }
}

uint64_t growth_allowance(Match *m)
{
    if (!MEMO_FIND(m->memo, Allowance, m->root))
        share_out(m);
    return MIN(MEMO(m->job, m->memo, Allowance, m->root)->bytes, left_of(m, m->model->growth));
}
