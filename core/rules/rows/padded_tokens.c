/* f(x), of which masks hide some tokens from every output  =>  Scatter(f(Gather(x)))
 *
 * The tokens of all texts are gathered into one, and scattered again around each attention. */
#include "rewrite/forms.h"
#include "rules/rows/demand.h"
#include "rules/rules.h"

#define USUAL_PADDING 0.1 /* of the tokens, in a batch that has some */
#define COPY_PASSES 3     /* it is read, written, and fetched anew by the kernel that follows */

typedef struct {
    const Demands *demands;
    const Region *region;
} Packable;

static Tradeoff tradeoff_of(const Region *region)
{
    Work spared = {.of[UNIT_FLOAT_PRODUCT] = USUAL_PADDING * (region->work - region->integer_work),
                   .of[UNIT_INTEGER_PRODUCT] = USUAL_PADDING * region->integer_work};
    /* Narrower elements are taken to be no quicker than floats. */
    double moved = COPY_PASSES * region->copied * sizeof(float);
    return (Tradeoff){.whole = work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = region->all_work}),
                      .overhead = work_cost((Work){.of[UNIT_MOVED_BYTE] = moved}),
                      .saving = work_cost(spared)};
}

bool packing_pays(const Target *target, const Region *region)
{
    Tradeoff tradeoff = tradeoff_of(region);
    return tradeoff_pays(target, &tradeoff);
}

static bool gather_tokens(Match *m, const void *site)
{
    const Packable *packable = site;
    note(m, (Note){"kept", "unpadded", 0});
    region_recompute(packable->demands, packable->region, READ_SELECTED);
    return true;
}

static const Form forms[] = {{"gathered", .emit = gather_tokens}};

static bool rewrite(Match *m)
{
    Demands demands = {m, m->root->graph, .given = NULL};
    Region region =
        demands_analyze(&demands) ? region_measure(&demands, READ_SELECTED) : (Region){0};
    m->site = region.last_product;
    /* A loss on a small part of the graph is not worth the user's notice. */
    bool is_minor = 2 * region.work < region.all_work;
    if (!region.n_products || (is_minor && !m->forced && !packing_pays(m->target, &region)))
        return false;
    Tradeoff tradeoff = tradeoff_of(&region);
    return take_form(m, (FormChoice){&(Packable){&demands, &region},
                                     IN(region.last_product->outputs[0]), .tradeoff = &tradeoff});
}

const Rule rule_padded_tokens = {
    .name = "padded-tokens",
    .summary = "Skips the padding tokens that no output depends on",
    .stage = STAGE_PADDING,
    .starts = {OP_Return},
    .rewrite = rewrite,
    FORMS(forms),
};
