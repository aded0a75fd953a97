/* The sets of inputs for a model that came without any. */
#include "probe/feeder.h"

#define MAX_OPENINGS 8 /* runs that fill a cache; a model may take one token at a time */
#define MOST_ROUNDS 16
#define MOST_MARGINS_TRIED 8

/* Elements in the largest inner value, which may grow with the square of a size. */
#define LARGEST_FOR_MARGINS 1e8

/* Unequal sizes, so that two axes taken for each other cannot go unnoticed. */
/* clang-format off */
static const Scenario scenarios[] = {
    {"single", {.batch = 1, .length = 5, .past = 3, .side = 8, .spread = 2}, .basic = true,
     .is_first = true},
    {"batch", {.batch = 3, .length = 9, .past = 4, .side = 6, .spread = 4}, .padding = PAD_RIGHT},
    {"pair", {.batch = 2, .length = 11, .past = 5, .side = 7, .spread = 2}, .padding = PAD_HOLES,
     .basic = true},
    {"decoding step", {.batch = 2, .length = 1, .past = 6, .side = 8, .spread = 4},
     .padding = PAD_HOLES, .need = WITH_CACHE, .continues = true},
    {"short", {.batch = 3, .length = 7, .past = 0, .side = 4, .spread = 1}, .padding = PAD_LEFT},
    {"decoding step", {.batch = 3, .length = 1, .past = 7, .side = 4, .spread = 4},
     .padding = PAD_LEFT, .need = WITH_CACHE, .continues = true},
    {"one token", {.batch = 1, .length = 1, .past = 0, .side = 8, .spread = 4}, .need = WITH_TOKENS},
    {"rare values", {.batch = 1, .length = 13, .past = 0, .side = 8, .spread = 2},
     .need = WITH_RARE_VALUES},
    {"other defaults", {.batch = 1, .length = 6, .past = 0, .side = 8, .spread = 2},
     .need = WITH_DEFAULTS},
    {"typical", {.batch = 1, .length = 128, .past = 0, .side = 32, .signal_share = 1},
     .need = WITH_SIZES, .typical = true},
    {"typical step", {.batch = 1, .length = 1, .past = 8, .side = 32, .spread = 127},
     .need = WITH_CACHE, .continues = true, .typical = true},
    {"typical batch", {.batch = 6, .length = 48, .past = 0, .side = 32},
     .padding = PAD_RIGHT, .need = WITH_PADDING, .typical = true},
};
/* clang-format on */

/* Has the model fill its own cache. One that cannot start from an empty cache gets a random one.
 * An attention that counts its mask takes several new tokens after a cache for one row alone. */
static bool offer_with_cache(Feeder *feeder, WantedSizes wanted)
{
    if (feeder->counts_mask && wanted.batch > 1 && wanted.length > 1)
        wanted.past = 0;
    if (!feeder->scenario->continues || feeder->attempt != AS_WISHED || !wanted.past)
        feeder->cached = 0;
    for (int i = 0; feeder->cache && feeder->cached < wanted.past && i < MAX_OPENINGS; i++) {
        WantedSizes opening = wanted;
        opening.past = feeder->cached;
        opening.length = wanted.past - feeder->cached;
        if (!feeder_offer(feeder, opening, true))
            break;
    }
    wanted.past = feeder->cached > 0 ? feeder->cached : wanted.past;
    return feeder_offer(feeder, wanted, false);
}

static bool applies(const Feeder *feeder, const Scenario *scenario)
{
    bool has_cache = sizes_have_cache(feeder->sizes);
    if (feeder->combination >= FULL_COMBINATIONS)
        return scenario->basic;
    switch (scenario->need) {
    case WITH_SIZES: return !sizes_have_only_batches(feeder->sizes);
    case WITH_TOKENS: return sizes_have_tokens(feeder->sizes);
    case WITH_CACHE: return has_cache;
    case WITH_PADDING: return feeder->masked && !has_cache;
    case WITH_RARE_VALUES: return feeder->has_rare_values;
    case WITH_DEFAULTS: return feeder->has_defaults;
    default: return true;
    }
}

static void offer_scenario(Feeder *feeder, const Scenario *scenario)
{
    Filler *filler = &feeder->filler;
    feeder->scenario = scenario;
    do {
        filler->has_leftover = false;
        feeder->attempt = AS_WISHED;
        while (feeder->attempt < ATTEMPT_COUNT && !offer_with_cache(feeder, feeder_wish(feeder)))
            feeder->attempt++;
    } while (filler->has_leftover && ++filler->round < MOST_ROUNDS);
    filler->round = 0;
}

static const char *label_of_margin(Job *job, const Demand *margin)
{
    return job_format(job, "%.60s %s %s", sym_format(margin->a), margin->or_more ? ">=" : "=",
                      sym_format(margin->b));
}

/* Each gets one try, unless a set has passed it already or another demand forbids it. */
static void offer_margins(Feeder *feeder)
{
    Scenario scenario = {.wanted = {.batch = 1, .length = 5, .side = 8, .spread = 2}};
    size_t hopeless = sizes_choose(feeder->sizes, scenario.wanted);
    feeder->scenario = &scenario;
    feeder->attempt = AS_WISHED;
    for (size_t i = 0, tried = 0; i < feeder->margins.count && tried < MOST_MARGINS_TRIED; i++) {
        const Demand *margin = scenario.wanted.margin = &feeder->margins.at[i];
        if (feeder->passed[i])
            continue;
        tried++;
        scenario.label = label_of_margin(feeder->job, margin);
        if (sizes_choose(feeder->sizes, scenario.wanted) <= hopeless &&
            sizes_meet(feeder->sizes, margin) &&
            sizes_largest_value(feeder->sizes) <= LARGEST_FOR_MARGINS)
            offer_with_cache(feeder, scenario.wanted);
    }
    feeder->scenario = NULL;
}

static void make_feeds(Job *job, void *context)
{
    const Feeder *request = context;
    uint64_t random = 0;
    for (size_t combination = 0, count = 1; combination < count; combination++) {
        Feeder feeder = {request->try_feed,
                         request->context,
                         job,
                         {job, .random = random},
                         .combination = combination};
        feeder_study(&feeder);
        for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
            if (applies(&feeder, &scenarios[i]))
                offer_scenario(&feeder, &scenarios[i]);
        }
        offer_margins(&feeder);
        count = switches_combinations(&feeder.feed_inputs);
        random = feeder.filler.random;
    }
}

OnnxfuseStatus onnxfuse_make_feeds(const OnnxfuseJob *job, OnnxfuseTryFeed try_feed, void *context,
                                   OnnxfuseError *error)
{
    return job_run(job, error, make_feeds, &(Feeder){.try_feed = try_feed, .context = context});
}
