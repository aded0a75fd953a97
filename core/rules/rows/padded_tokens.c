/* f(x), of which masks hide some tokens from every output  =>  Scatter(f(Gather(x)))
 *
 * The tokens of all texts are gathered into one, and scattered again around each attention. */
#include "rules/rows/demand.h"
#include "rules/rules.h"

/* A copied element costs about as much as ten multiplications of a large product. */
#define WORK_PER_COPY_TO_BEAR 400 /* of the graph's: a batch without padding loses under 3% */
#define WORK_PER_COPY_TO_GAIN 100 /* of the region's: a tenth of padding repays the copies */

bool packing_pays(const Region *region)
{
    return region->cost >= WORK_PER_COPY_TO_GAIN * region->copied &&
           region->all_work >= WORK_PER_COPY_TO_BEAR * region->copied;
}

static bool need_gain(Match *m, const Region *region)
{
    if (m->forced || (packing_pays(region) && !m->target->provider->has_device_memory))
        return true;
    if (2 * region->work < region->all_work)
        return false;
    if (m->target->provider->has_device_memory)
        return decline(m, WHY_NOT_PROFITABLE,
                       "the %s provider would wait for the count of tokens in each run",
                       m->target->provider->name);
    return decline(
        m, WHY_NOT_PROFITABLE,
        "its products do only %.0f float multiplications' work for each element gathered",
        region->cost / region->copied);
}

static bool rewrite(Match *m)
{
    Demands demands = {m, m->root->graph, .given = NULL};
    Region region =
        demands_analyze(&demands) ? region_measure(&demands, READ_SELECTED) : (Region){0};
    m->site = region.last_product;
    if (!region.n_products || !need_gain(m, &region))
        return false;
    note(m, (Note){"kept", "unpadded", 0});
    region_recompute(&demands, &region, READ_SELECTED);
    return true;
}

const Rule rule_padded_tokens = {
    .name = "padded-tokens",
    .summary = "Leaves padded tokens that no output can see out of every row-wise operator",
    .stage = STAGE_PADDING,
    .starts = {OP_Return},
    .rewrite = rewrite,
};
