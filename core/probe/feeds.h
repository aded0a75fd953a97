/* Making inputs for a model from its facts:
 *
 *   containers.c  optionals, sequences and maps, as the tensors in them
 *   roles.c       what each input's elements mean to the graph
 *   ways.c        what the nodes on their way make of them
 *   landmarks.c   the values at which the graph does something else
 *   signals.c     which inputs are images or sound
 *   switches.c    which inputs choose a branch, and their settings
 *   ties.c        which input dimensions go together
 *   demands.c     what the operators need of the sizes
 *   margins.c     the sizes beyond which the graph does something else
 *   variables.c   which sizes are free, and what each counts
 *   sizes.c       numbers for the sizes
 *   caches.c      which outputs go back in as inputs
 *   elements.c    the elements of one input; scenes.c has those of images and sound
 *   feeder.c      one set of inputs
 *   feeds.c       the scenarios
 *
 * Unlike a rule, this may guess: a wrong guess only makes the original refuse a feed. */
#ifndef PROBE_FEEDS_H
#define PROBE_FEEDS_H

#include "facts/facts.h"
#include "probing.h"

/* Where an input is used in two ways, the later one counts. */
typedef enum {
    ROLE_DATA,     /* any numbers */
    ROLE_FACTOR,   /* a few floats that scale others, such as a speed */
    ROLE_SIZE,     /* sizes or offsets */
    ROLE_LENGTH,   /* how many positions of each row are no padding */
    ROLE_POSITION, /* whole numbers that go into an outer product, as for rotary angles */
    ROLE_MASK,     /* 1 to attend, 0 for padding */
    ROLE_INDEX,    /* picks rows of a table */
    ROLE_SWITCH    /* chooses the branch of an If */
} Role;

/* What an index picks from, or the positions that a length is compared with. */
typedef struct {
    const Sym *rows;      /* NULL where unknown */
    double scale, offset; /* the row is scale * index + offset */
    bool is_guarded;      /* by a Mod or a Clip, so that any index is legal */
    int64_t column;       /* the one place of the input's last axis that it is for; else -1 */
} Table;

typedef enum { SIGNAL_NONE, SIGNAL_IMAGE, SIGNAL_FRAMES, SIGNAL_WAVE } SignalKind;

/* The numbers that the graph's first steps expect of a signal. */
typedef enum { LEVEL_UNKNOWN, LEVEL_UNIT, LEVEL_INTEGER } Level;

typedef struct {
    SignalKind kind;
    Level level;
    int axis; /* of an image's rows, which its columns follow; else of time */
} Signal;

typedef VEC(Number) Numbers;

typedef struct {
    Value *value; /* of a container, it has the facts of one tensor in it */
    OnnxfuseValueKind kind;
    bool is_optional;
    DType key_type;         /* of a map */
    int64_t items;          /* of a sequence: the fewest that it must have */
    const Tensor *fallback; /* its default, or NULL */

    Role role;
    VEC(Table) tables;
    Numbers landmarks;       /* the values at which the graph does something else */
    VEC(const char *) words; /* the strings that its readers list */
    bool gives_lengths;      /* a mask that is only counted, so that padding must be on the right */
    bool is_unproved;        /* a mask by no more than being read as true or false */
    Signal signal;

    bool is_absent; /* these two are the present setting of the switches */
    Number setting;

    const char *next;       /* of a cache: the output that it becomes */
    const Sym *next_length; /* and how long that is */
} FeedInput;

typedef VEC(FeedInput) FeedInputs;

/* containers.c: the model's inputs, with their kinds. The graph is good for its facts alone
 * afterwards, and those must be rebuilt. */
FeedInputs feed_inputs_unwrap(Model *model);
void feed_input_list_words(FeedInput *feed_input);

/* roles.c: sets the role, tables, landmarks and signal anew. */
void feed_input_trace(FeedInput *feed_input);

/* landmarks.c */
void feed_input_add_landmark(FeedInput *feed_input, Number number);

/* signals.c */
Signal signal_of(const Value *input);

/* switches.c. In combination 0 each switch has its first setting, and in 1 its second. */
void switches_find(FeedInputs *feed_inputs);
size_t switches_combinations(const FeedInputs *feed_inputs);
const char *switches_throw(Model *model, FeedInputs *feed_inputs, size_t combination); /* a label */

/* ties.c: makes the facts take dimensions as equal that need only broadcast against each other. */
void tie_dimensions(Model *model, const FeedInputs *feed_inputs);

typedef struct {
    const Sym *a, *b;
    bool or_more;   /* a >= b, not a = b */
    bool is_luxury; /* the model runs without it, and it is given up first */
} Demand;

typedef VEC(Demand) Demands;

/* demands.c */
Demands demands_of(Model *model);

/* margins.c: each has a number for `b`, and the largest come first. One that is a luxury fills a
 * table, which teaches less than passing a window. */
Demands margins_of(Model *model);

/* The sizes wished for. Each gives way where an operator needs another. */
typedef struct {
    int64_t batch, past, side;
    int64_t length;       /* of the new tokens, where there are other lengths too */
    int64_t spread;       /* between one length or side and the next */
    int64_t signal_share; /* images and sound get their usual size over this; 0 for small ones */
    bool whole_pictures;  /* a classifier gets nearly its usual size all the same */
    const Demand *margin; /* one more demand, or NULL */
} WantedSizes;

typedef struct Sizes Sizes;

/* variables.c */
Sizes *sizes_new(Model *model, const FeedInputs *feed_inputs);
void sizes_fix(Sizes *sizes, const Sym *dim, int64_t size); /* whatever is wished */
bool sizes_have_cache(const Sizes *sizes);
bool sizes_have_tokens(const Sizes *sizes);
bool sizes_have_only_batches(const Sizes *sizes);

/* sizes.c */
size_t sizes_choose(Sizes *sizes, WantedSizes wanted); /* returns how many demands are broken */
bool sizes_meet(Sizes *sizes, const Demand *demand);
int64_t sizes_value(Sizes *sizes, const Sym *sym); /* -1 if the choice does not settle it */
int64_t sizes_past(Sizes *sizes);                  /* 0 without a cache */
int64_t sizes_length(Sizes *sizes);                /* the first that is free; else 1 */
uint64_t sizes_positions(Sizes *sizes);            /* tokens, samples or pixels in the batch */
double sizes_largest_value(Sizes *sizes);          /* its elements, as far as they are known */

/* caches.c: sets `next` and `next_length`. */
void link_caches(Model *model, FeedInputs *feed_inputs, Sizes *sizes);

typedef enum { PAD_NONE, PAD_RIGHT, PAD_HOLES, PAD_LEFT } Padding;

typedef enum {
    VALUES_USUAL,
    VALUES_SMALL,     /* those that nearly every operator takes */
    VALUES_RARE,      /* with the landmarks that are surely legal */
    VALUES_OUTLANDISH /* with all landmarks, and with integers of both signs */
} ValueChoice;

typedef struct {
    Job *job;
    Sizes *sizes;
    uint64_t random;
    Padding padding;
    int64_t size; /* for ROLE_SIZE */
    ValueChoice values;
    int64_t round;     /* of the landmarks, where an input has too few elements for all at once */
    int64_t period;    /* the rounds after which the inputs so far have had every combination */
    bool has_leftover; /* landmarks for another round */
    bool has_ids;      /* some input of the model indexes a table */
} Filler;

/* From 0 up to 1. */
static inline double filler_uniform(Filler *filler)
{
    filler->random = filler->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(filler->random >> 11) * 0x1p-53;
}

/* elements.c */
void fill_input(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                int64_t count);
void fill_keys(const FeedInput *feed_input, const OnnxfuseTensor *tensor, int64_t count);
bool has_rare_values(const FeedInput *feed_input);

/* scenes.c */
void fill_signal(Filler *filler, Signal signal, const OnnxfuseTensor *tensor, int64_t count);

#endif
