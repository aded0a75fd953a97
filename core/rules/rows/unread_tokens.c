/* f(x)[:, i]  =>  f(x[:, i]), as far back as f keeps its tokens apart.
 *
 * A classifier's last layer then has keys and values for all tokens, and the rest for one. */
#include "rules/rows/demand.h"
#include "rules/rules.h"

/* The second is for a target whose fused attention cannot take fewer queries than keys. */
enum { THROUGH_ATTENTION, UP_TO_ATTENTION };

static const char *describe(Match *m, const Demand *demand)
{
    int64_t position = demand->position;
    if (demand->places)
        return "one for each sequence";
    if (position == 0 || position == -1)
        return position ? "last" : "first";
    return job_format(m->job, "position %lld", (long long)position);
}

static bool rewrite(Match *m)
{
    Demands demands = {m, m->root->graph, .stops_at_fused_queries = m->attempt == UP_TO_ATTENTION};
    typedef bool HadRegion;
    HadRegion *had_region = MEMO(m->job, m->memo, HadRegion, m->root);
    if (m->attempt == THROUGH_ATTENTION)
        hint_at_options(m);
    else if (!*had_region)
        return false;
    Region region =
        demands_analyze(&demands) ? region_measure(&demands, READ_POSITION) : (Region){0};
    *had_region = region.n_products;
    if (!region.n_products)
        return false;
    m->site = region.last_product;
    note(m, (Note){"kept", describe(m, recomputed_for(&demands, m->site, READ_POSITION)), 0});
    region_recompute(&demands, &region, READ_POSITION);
    return true;
}

const Rule rule_unread_tokens = {
    .name = "unread-tokens",
    .summary = "Computes only the token that is read, such as a classifier's first",
    .stage = STAGE_ROWS,
    .starts = {OP_Return},
    .fallbacks = UP_TO_ATTENTION,
    .rewrite = rewrite,
};
