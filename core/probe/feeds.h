/* Making inputs for a model from its facts:
 *
 *   roles.c   what each input's elements mean to the graph
 *   ties.c    which input dimensions go together
 *   sizes.c   numbers for them that every operator accepts
 *   caches.c  which outputs go back in as inputs
 *   elements.c  the elements of one input
 *   feeds.c   the scenarios
 *
 * Unlike a rule, this may guess: a wrong guess only makes the original refuse a feed. */
#ifndef PROBE_FEEDS_H
#define PROBE_FEEDS_H

#include "facts/facts.h"

/* Where an input is used in two ways, the later one counts. */
typedef enum {
    ROLE_DATA,     /* any numbers */
    ROLE_FACTOR,   /* a few floats that scale others, such as a speed */
    ROLE_SIZE,     /* sizes or offsets */
    ROLE_LENGTH,   /* how many positions of each row are no padding */
    ROLE_POSITION, /* whole numbers that go into a product, as for rotary angles */
    ROLE_MASK,     /* 1 to attend, 0 for padding */
    ROLE_INDEX,    /* picks rows of a table */
    ROLE_SWITCH    /* chooses the branch of an If */
} Role;

/* What an index picks from, or the positions that a length is compared with. */
typedef struct {
    const Sym *rows; /* NULL where unknown */
    int64_t offset;  /* added to the index on its way there */
} Table;

typedef struct {
    Value *value;
    Role role;
    VEC(Table) tables;
    const char *next;       /* of a cache: the output that it becomes */
    const Sym *next_length; /* and how long that is */
} FeedInput;

typedef VEC(FeedInput) FeedInputs;

/* roles.c: the inputs without a default, each with its role and its tables. */
FeedInputs feed_inputs_of(Model *model);
void feed_input_trace(FeedInput *feed_input);

/* ties.c: makes the facts take dimensions as equal that need only broadcast against each other. */
void tie_dimensions(Model *model, const FeedInputs *feed_inputs);

/* The sizes wished for. Each gives way where an operator needs another. */
typedef struct {
    int64_t batch, past, side;
    int64_t length; /* of the new tokens, where there are other lengths too */
    int64_t spread; /* between one length or side and the next */
} WantedSizes;

typedef struct Sizes Sizes;

/* sizes.c */
Sizes *sizes_new(Model *model, const FeedInputs *feed_inputs);
bool sizes_have_cache(const Sizes *sizes);
void sizes_fix(Sizes *sizes, const Sym *dim, int64_t size); /* whatever is wished */
void sizes_choose(Sizes *sizes, WantedSizes wanted);
int64_t sizes_value(Sizes *sizes, const Sym *sym); /* -1 if the choice does not settle it */
int64_t sizes_past(Sizes *sizes);                  /* 0 without a cache */
int64_t sizes_length(Sizes *sizes);                /* the first that is free; else 1 */
uint64_t sizes_positions(Sizes *sizes);            /* tokens or pixels in the whole batch */

/* caches.c: sets `next` and `next_length`. */
void link_caches(Model *model, FeedInputs *feed_inputs, Sizes *sizes);

typedef enum { PAD_NONE, PAD_RIGHT, PAD_HOLES, PAD_LEFT } Padding;

typedef struct {
    Job *job;
    Sizes *sizes;
    uint64_t random;
    Padding padding;
    int64_t size;      /* for ROLE_SIZE */
    bool small_values; /* those that nearly every operator takes */
    bool switch_on;
    bool has_ids; /* some input of the model indexes a table */
} Filler;

/* feeds.c: as onnxfuse_make_step_feed. */
typedef struct {
    const OnnxfuseTensor *given;
    size_t n_given;
    bool is_later;
} StepRequest;

void offer_step(Job *job, const StepRequest *step, OnnxfuseTryFeed try_feed, void *context);

/* elements.c */
void fill_input(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                int64_t count);

#endif
