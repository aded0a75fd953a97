/* Attention as it is meant, not as it is spelled:
 *
 *     softmax(scale * Q K' + bias) V     on [batch, heads, length, size]
 *
 * scores.c     walks out from a Softmax to the two products
 * frames.c     finds the queries' and the keys' axes all along that way
 * fills.c      makes plain masks of weak fills and of weights that are zeroed
 * recognize.c  reads all that as an Attention
 * restate.c    turns masks and operands to the usual layout
 * stand_ins.c  adds keys for a weak fill beside another mask
 * operand.c    follows Q, K and V back through their views and scales
 * groups.c     finds keys and values that several heads share
 * mask.c       proves what the steps between the product and the Softmax amount to
 * nan.c        declines where the graph relies on what a NaN does
 * bias.c       emits those steps as one tensor where nothing simpler is proved
 * forms.h      lists the forms that a site can be given, and the files that emit them */
#ifndef RULES_ATTENTION_ATTENTION_H
#define RULES_ATTENTION_ATTENTION_H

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
    Node *interior[2 * MAX_SCORE_STEPS]; /* the other nodes that fusing replaces */
    int n_interior;
    bool masks_after_softmax; /* and then divides by what is left of each row */
    bool zeroes_dead_rows;    /* a row with no key left is zeros, not NaN */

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

/* The rest of the rule needs the site restated, which may stage nodes. */
bool attention_restate(Match *m, Attention *attention);

/* Where the site needs them, replaces K, V and the masks, which are then one bias. */
void add_stand_in_keys(Match *m, Attention *attention);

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

/* groups.c */

int64_t count_key_heads(const Match *m, const Attention *attention);
bool has_groups(const Attention *attention);

/* Describes the site's keys and values before they are repeated, as those of a site with only the
 * key heads. Gives the factor by which the keys were scaled after that. */
Number emit_key_heads(Match *m, const Attention *attention, Attention *keys);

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

bool need_same_nans(Match *m, const Attention *attention, const MaskProof *proof);

/* bias.c */

typedef struct {
    bool causal;
    Value *padding; /* int32 [batch, keys] */
    Number filter;
    Value *bias;       /* [batch or 1, heads or 1, length, keys] */
    Value *live_query; /* factors of 1 and 0 for the rows of Q, and for those of the result */
    Value *live_result;
} Mask;

/* What the steps add to a score, with each fill in the score's place; NULL for nothing. Each of its
 * four axes may be 1. */
Value *emit_masks(Match *m, const Attention *attention);

bool mask_emit(Match *m, const Attention *attention, const MaskProof *proof, Mask *mask);

/* Multiplies the rows of a merged tensor by `live`, which may be NULL. */
Value *emit_row_factors(Match *m, const Attention *attention, Value *merged, Value *live);

/* operator.c: what the fused operators have in common. */

/* The steps' scales times that of the operands. */
Number attention_scale(Match *m, const Attention *attention, Number operand_scale);

Attrs attention_attrs(Match *m, const Attention *attention, const Mask *mask, Number operand_scale,
                      Attr extra);

/* The biases of Q, K and V as one vector, with zeros for those that are NULL. */
Value *join_biases(Match *m, const Attention *attention, const Tensor *const biases[N_OPERANDS]);

#endif
