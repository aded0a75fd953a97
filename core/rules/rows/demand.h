/* Demand flows backwards as shapes flow forwards: which tokens of each value can reach an output.
 *
 * It starts where a node picks one position, multiplies by a mask or masks attention's keys, and
 * passes through every node that keeps its tokens apart.
 *
 * axes.c         how an axis runs through one node
 * sources.c      which values follow from the inputs without any product, as masks do
 * attending.c    attention, fused or not, as queries and masked keys
 * picks.c        nodes that pick one token of each sequence
 * demand.c       the analysis
 * selection.c    emits the tokens that the masks keep, as indices at run time
 * recompute.c    emits nodes again for the tokens that are read */
#ifndef RULES_ROWS_DEMAND_H
#define RULES_ROWS_DEMAND_H

#include "rules/attention/emit/emit.h"
#include "rules/rows/axes.h"

#define MAX_READERS 8
#define NO_AXIS (-1)

typedef enum {
    READER_POSITION, /* one position of each text */
    READER_PLACES,   /* the same, where `mask` holds each text's own */
    READER_NONZERO,  /* the tokens where a [batch, length] mask is not zero */
    READER_ZERO,
    READER_PADDING, /* the keys that a fused operator's key padding keeps */
    READER_BIAS,    /* the keys that a bias excludes for no query */
    READER_STEPS    /* the same, for the masks of an attention that is not fused */
} ReaderKind;

typedef struct {
    ReaderKind kind;
    int64_t position;
    Value *mask;
    const Attention *attention;
} Reader;

/* The tokens of [batch, length] that any of its readers needs. Their masks decide at run time. */
typedef struct {
    const Sym *batch, *length;
    Reader readers[MAX_READERS];
    int n_readers;
    unsigned needed;                /* a bit for each reader that a recomputed node is read by */
    Value *kept, *gather, *scatter; /* the choice and its indices, once they are emitted */
} Selection;

typedef enum { READ_NONE, READ_POSITION, READ_SELECTED, READ_ALL } ReadKind;

typedef struct {
    ReadKind kind;
    int axis; /* of the tokens */
    int64_t position;
    Value *places; /* or one position for each text */
    Selection *selection;
    unsigned readers; /* a bit for each of the selection's */
    int batch_axis;   /* which begins with the batch; NO_AXIS where all texts are read alike */
} Demand;

#define DEMAND_ALL ((Demand){.kind = READ_ALL})

typedef struct {
    Match *m;
    Graph *graph;
    const Demand *given; /* one for each output, or NULL where the caller reads everything */
    bool stops_at_fused_queries;
    Memo notes;
} Demands;

/* demand.c */

/* Fills in the rest of `demands`. False if no product can be spared anything. */
bool demands_analyze(Demands *demands);

/* What is read of the node's results, if it can compute just that; else NULL. */
const Demand *recomputed_for(const Demands *demands, const Node *node, ReadKind kind);

/* For a value whose first two axes are the batch and the tokens. ALL if there are too many. */
Demand demand_of_reader(Demands *demands, const Sym *batch, const Sym *length, Reader reader);

Demand demand_join(Demand a, Demand b);

/* The axis of this input along which the demand's texts run: as axis_source gives it. */
int batch_source(const Node *node, int input, const Demand *demand);

/* picks.c */

/* Whether the node picks one position of its first input. A negative one is from the end. */
bool picks_position(const Demands *demands, const Node *node, Demand *picked);

/* That position of `value`, on an axis of length 1. */
Value *emit_pick(Match *m, Value *value, const Demand *picked);

/* sources.c */

typedef enum {
    SOURCE_PRODUCT, /* there is a product, or something unknown, on the way from the inputs */
    SOURCE_SUMMARY, /* a reduction of the inputs' elements, and no product */
    SOURCE_INPUT,   /* their elements one by one */
    SOURCE_SIZES    /* only constants and the inputs' sizes */
} SourceKind;

void sources_find(Demands *demands);
SourceKind source_of(const Demands *demands, const Value *value);

static inline bool follows_inputs(SourceKind kind)
{
    return kind == SOURCE_SUMMARY || kind == SOURCE_INPUT;
}

/* attending.c */

typedef struct {
    Value *value;
    int axis, batch_axis; /* NO_AXIS where they cannot be told */
} Tokens;

typedef struct {
    const Sym *batch;
    Tokens result, query, key, value;
    bool is_fused, masks_keys;
    Reader mask;
} Attending;

void attending_find(Demands *demands);

/* The attention that the node is, or is inside of; or NULL. */
const Attending *attending_at(const Demands *demands, const Node *node);

bool same_masks(const Attention *a, const Attention *b);

/* selection.c */

/* [batch, length, ...] as [1, selected tokens, ...]. */
Value *emit_packed_tokens(Match *m, Selection *selection, Value *all);

/* The other way. A token that was left out gets a finite stand-in. */
Value *emit_spread_tokens(Match *m, Selection *selection, Value *packed);

/* recompute.c */

typedef struct {
    Node *last_product;
    int64_t n_nodes, n_products;
    /* At REPORTED_SIZES. */
    double work, all_work; /* multiplications of rows: by those nodes, and by the whole graph */
    double integer_work;   /* of the first, those that will be integer ones */
    double copied;         /* elements that pass into or out of those nodes */
} Region;

Region region_measure(const Demands *demands, ReadKind kind);

/* Stages the region's nodes for the tokens that are read, and notes it for the report. */
void region_recompute(const Demands *demands, const Region *region, ReadKind kind);

/* padded_tokens.c */
bool packing_pays(const Target *target, const Region *region);

/* hints.c: tells the user which `outputs` or `tokens` would spare this graph some work. */
void hint_at_options(Match *m);

#endif
