/* Attention as it is meant, not as it is spelled:
 *
 *     softmax(scale * Q K' + bias) V     on [batch, heads, length, size]
 *
 * scores.c     walks out from a Softmax to the two products
 * sink.c       reads a score that belongs to no key
 * frames.c     finds the queries' and the keys' axes all along that way
 * fills.c      makes plain masks of weak fills and of weights that are zeroed
 * recognize.c  reads all that as an Attention
 * operand.c    follows Q, K and V back through their views and scales
 * mask.c       proves what the steps between the product and the Softmax amount to
 * nan.c        declines where the graph relies on what a NaN does */
#ifndef RULES_ATTENTION_READ_ATTENTION_H
#define RULES_ATTENTION_READ_ATTENTION_H

#include "rewrite/rule.h"

#define MAX_SCORE_STEPS 16
#define MAX_OPERAND_STEPS 12

/* A key this far below the best of its row gets no weight: the promise bounds the scores. */
#define EXCLUDING_BIAS (-1e4)

typedef enum {
    STEP_RESHAPE, /* or a Transpose */
    STEP_CAST,
    STEP_SCALE,
    STEP_ADD,
    STEP_SUBTRACT,
    STEP_FILL,
    STEP_CLAMP,
    STEP_SHIFT,
    STEP_ROW_SCALE
} StepKind;

/* One node on the way from Q K' to the Softmax. */
typedef struct {
    StepKind kind;
    Node *node;
    Value *operand; /* the term, the factors, the condition of a fill, or a shift's row maxima */
    bool keeps_if;  /* the condition under which a fill leaves the score */
    Number number;  /* the factor, the fill or the floor */
    Shape frame;    /* of the scores here, as [..., length, keys] */
    int axes[MAX_RANK]; /* where the original has each of those */
} Step;

/* Q, K or V where a product reads it. */
typedef struct {
    Value *value;
    int perm[MAX_RANK]; /* brings it to [..., length, size] */
    Shape lead;         /* with `length`, the scores' axes, to which it is broadcast */
    const Sym *length;
    int64_t size;
    unsigned lacks; /* a bit for each axis of `lead` that an Einsum leaves out; 0 once restated */
} Operand;

enum { QUERY, KEY, VALUE, N_OPERANDS };

typedef struct {
    Operand operand[N_OPERANDS];
    Step steps[MAX_SCORE_STEPS]; /* in the order in which they apply */
    int n_steps;
    Step sink; /* its operand, if any, is one more score in each row, whose weight is dropped */
    Node *interior[2 * MAX_SCORE_STEPS]; /* the other nodes that fusing replaces */
    int n_interior;
    bool masks_after_softmax; /* and then divides by what is left of each row */
    bool zeroes_dead_rows;    /* a row with no key left is zeros, not NaN */
    bool restores_nan;        /* or it is NaN, and some later node may make a number of that */

    Value *result;
    Shape result_frame;        /* [..., length, size] */
    int result_perm[MAX_RANK]; /* from that to the result's axes */

    const Sym *batch;
    int64_t heads;
    int64_t key_heads; /* fewer, where a group of heads shares its keys and values */
    DType type;        /* the widest that the original computes in */
} Attention;

/* Stages nothing, so it can also be asked about other sites. */
bool attention_recognize(Match *m, Node *softmax, Attention *attention);

/* The same, but it takes a site with a sink too. */
bool attention_recognize_any(Match *m, Node *softmax, Attention *attention);

/* The Mul or Div that scales each row of the product by a tensor, and so can scale Q; or NULL. */
static inline const Step *row_scale_of(const Attention *attention)
{
    return attention->n_steps && attention->steps[0].kind == STEP_ROW_SCALE ? attention->steps
                                                                            : NULL;
}

/* operand.c */

typedef enum {
    LAYOUT_MERGED,     /* [batch, length, heads * size] */
    LAYOUT_HEADS_FIRST /* [batch, heads, length, size] */
} Layout;

/* The views and scalings that lead to an operand, listed from the operand backward. */
typedef struct {
    const Attention *attention;
    Operand operand;
    Node *chain[MAX_OPERAND_STEPS];
    int length;
} Trail;

/* An operand as a view of a value further back, times a factor. */
typedef struct {
    View view;
    Number scale;
    int depth; /* how much of the trail it covers */
} Provenance;

Trail trail_of(const Attention *attention, const Operand *operand, bool through_scales);
Value *trail_value(const Trail *trail, int depth);
bool operand_is_broadcast(const Operand *operand);

/* Takes `view`, which is of the value at `depth`, to the layout. With `stacked`, it has one more
 * leading axis, which stays in front. */
bool trail_compose(const Match *m, const Trail *trail, int depth, Layout layout, bool stacked,
                   View *view);
Number trail_scale(const Trail *trail, int depth);

/* The furthest origin that needs no Transpose, or else the furthest. False if there is none. */
bool trail_origin(const Match *m, const Trail *trail, Layout layout, Provenance *origin);

/* Whether only the trail reads its values from depth `first` to `last`. */
bool trail_is_private(const Trail *trail, int first, int last);

/* mask.c */

typedef enum { MASK_NONE, MASK_CAUSAL, MASK_PADDING, MASK_BIAS } MaskKind;

typedef struct {
    MaskKind kind;
    Value *padding;      /* [batch, keys], or larger */
    bool keeps_only_one; /* else it keeps all that is not zero */
    Number filter;       /* what padding adds to a score */
} MaskProof;

MaskProof mask_prove(Match *m, const Attention *attention);

/* Whether adding this to a score gives the same as replacing the score by it. */
bool absorbs_scores(Number value);

/* Whether a key with this added to its score gets no weight beside one without. */
bool excludes_key(const Attention *attention, Number value);

/* nan.c */

/* Sets restores_nan. */
bool need_same_nans(Match *m, Attention *attention, const MaskProof *proof);

#endif
