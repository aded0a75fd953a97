/* Attention to an encoder's states. A decoder's first step projects them to keys and values, and
 * returns those as a cache. The later steps get that cache as inputs. */
#ifndef RULES_GENERATION_CROSS_ATTENTION_H
#define RULES_GENERATION_CROSS_ATTENTION_H

#include "rewrite/rule.h"

/* The cache's first axis under beams=shared. A first step's stand-in for the cache need not have as
 * many rows as the cache that it makes. */
#define STORED_ROWS "past_sources"
#define MADE_ROWS "sources"

enum { CACHE_KEYS, CACHE_VALUES, N_CACHES };

typedef struct {
    Node *product, *add; /* the latter is NULL without a bias */
    Value *bias;
    Value *cache; /* [batch, heads, keys, size], an output of the graph */
} StateProjection;

typedef struct {
    Node *attention;
    StateProjection of[N_CACHES];
} ProjectingSite;

typedef struct {
    Value *states; /* [batch, keys, width], an input of the model */
    VEC(ProjectingSite) sites;
    bool has_other_states; /* that further sites project */
} FirstStep;

/* The output of the graph that holds this operand of a MultiHeadAttention, or NULL. */
Value *returned_cache(const Node *attention, int operand);

/* It has no sites if the graph is no first step. */
FirstStep read_first_step(Job *job, const Graph *graph);

/* Whether the node is attention whose keys and values are inputs of the model. */
bool reads_stored_states(const Node *node);

/* Whether the sizes and the operators that the functions below emit are to be had. */
bool need_steps_opset(Match *m);

typedef struct {
    Value *rows;     /* 0 to the batch */
    Value *length;   /* an int64 scalar */
    Value *distinct; /* the first row of each run */
} Runs;

/* Cuts the batch into runs of equal rows that have one length, the greatest that there is. */
Runs emit_runs(Match *m, Value *states);

/* The cache of these rows of the states. It claims the nodes that made the old one. */
Value *emit_cache(Match *m, const StateProjection *projection, Value *states);

#endif
