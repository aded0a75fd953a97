/* Making one set of inputs after another for a model. */
#ifndef PROBE_FEEDER_H
#define PROBE_FEEDER_H

#include "probe/feeds.h"

#define FULL_COMBINATIONS 2 /* of the switches; the others get the basic scenarios */

typedef enum {
    ANY_MODEL,
    WITH_SIZES, /* other than the batch; without them, the first scenario is the typical one */
    WITH_TOKENS,
    WITH_CACHE,
    WITH_PADDING,
    WITH_RARE_VALUES,
    WITH_DEFAULTS
} Need;

typedef struct {
    const char *label;
    WantedSizes wanted;
    Padding padding;
    Need need;
    bool continues; /* from the cache of the scenario before it */
    bool typical;
    bool basic;
    bool is_first; /* and so typical too, where only the batch is free */
} Scenario;

/* Each attempt at a scenario asks less of the model than the one before. */
typedef enum { AS_WISHED, EQUAL_SIZES, SMALL_VALUES, ATTEMPT_COUNT } Attempt;

typedef struct {
    OnnxfuseTryFeed try_feed;
    void *context;
    Job *job;
    Filler filler;
    size_t combination; /* of the switches */

    const char *switches; /* their settings, for the label */
    FeedInputs feed_inputs;
    Sizes *sizes;
    Demands margins;
    bool *passed;           /* for each margin */
    const FeedInput *cache; /* the first that an output goes back into, or NULL */
    bool masked, attends, counts_mask, has_rare_values, has_defaults;
    Buffer *buffers; /* one for each input, shared by all feeds */

    const OnnxfuseTensor *given; /* in a chain: the inputs that an earlier model makes */
    size_t n_given;
    const Scenario *scenario;
    Attempt attempt;
    int64_t cached; /* the length of the cache that the last feed left; 0 for none */
} Feeder;

/* Loads the job's model, and fills in all that follows from it and from the combination. */
void feeder_study(Feeder *feeder);

/* The sizes of the present scenario, in the present attempt. */
WantedSizes feeder_wish(const Feeder *feeder);

/* Whether the input is fed, and not given. */
bool feeder_makes(const Feeder *feeder, const FeedInput *feed_input);

void feeder_choose_sizes(Feeder *feeder, WantedSizes wanted);

/* Makes a set, and returns whether the original ran on it. An opening only fills the cache. */
bool feeder_offer(Feeder *feeder, WantedSizes wanted, bool opening);

#endif
