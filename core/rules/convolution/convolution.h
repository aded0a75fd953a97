/* A convolution that may take a form with fewer multiplications, and what such forms share. */
#ifndef RULES_CONVOLUTION_CONVOLUTION_H
#define RULES_CONVOLUTION_CONVOLUTION_H

#include "facts/window.h"
#include "rewrite/forms.h"
#include "rules/convolution/transform.h"

typedef enum {
    KIND_OTHER,
    KIND_SQUARE,    /* 3 by 3, without dilation */
    KIND_UPSAMPLED, /* the same with pads of 1, after a Resize that repeats each pixel 2 by 2 */
    KIND_LINE       /* 3 or more taps along one axis; any other axis has one element */
} ConvolutionKind;

/* It is float32, has constant or expanded weights, one group and no stride. */
typedef struct {
    ConvolutionKind kind;
    const Node *node;
    Value *x;    /* of KIND_UPSAMPLED: the image before the Resize */
    Value *bias; /* or NULL */
    const Tensor *weights;
    bool shares_weights; /* with another node */
    bool is_expanded;    /* from integers, as filters.c describes */
    int64_t n_filters, n_channels, n_taps;
    FixedWindow along[2];              /* KIND_LINE has only the first */
    int axis;                          /* of x, along which a KIND_LINE runs */
    bool comes_blocked, stays_blocked; /* the runtime would not reorder its x; its result */
    bool fears_outliers;               /* of a KIND_LINE, as in its Spread; set by choose.c */
    struct Account *account;           /* kept by choose.c */
} Convolution;

/* The inputs of a block, in each form of a KIND_LINE. */
#define BLOCK_LENGTHS(LENGTH) LENGTH(8) LENGTH(16) LENGTH(24) LENGTH(32)

/* With fewer outputs than half its inputs, a block saves little and loses precision. */
static inline bool block_suits(int64_t length, int64_t taps)
{
    return 2 * (length - taps + 1) >= length;
}

/* recognize.c */

Convolution convolution_of(const Node *node);

/* Whether it is a Resize that repeats each pixel 2 by 2. NULL is none. */
bool repeats_pixels(const Node *node);

/* filters.c */

/* The numbers of a layer's weights, or NULL if only a run knows them. */
const Tensor *filters_of(const Value *weights);

/* [planes, filters, channels]: each plane weighs the taps by one row of `mixing`. */
Value *emit_planes(Match *m, const Convolution *conv, Coefficients mixing);

/* The same as [planes, channels, filters]. */
Value *emit_planes_by_channel(Match *m, const Convolution *conv, Coefficients mixing);

/* The same as [filters, channels, side, side]. */
Value *emit_kernels(Match *m, const Convolution *conv, Coefficients mixing, int64_t side);

/* The weights themselves, in another shape. */
Value *emit_filters_as(Match *m, const Convolution *conv, int rank, const int64_t *dims);

/* Whether one of the first three made the node, or the weights, from expanded ones. NULL is no
 * node. */
bool mixes_on_load(const Node *node);
bool is_mixed_on_load(const Value *weights);

/* For a transform's coefficients, which the lossy rules would take for a MatMul's weights. */
static inline Op transform_product(const Match *m)
{
    return m->target->precision == PRECISION_KEEP ? OP_MatMul : OP_FusedMatMul;
}

/* choose.c */

/* The targets that these rules suit. */
bool transforms_filters(const Target *target);

/* The same for the rules that also take the layers which int8 leaves in float. */
bool transforms_expanded_filters(const Target *target);

/* Under int8, a layer whose weights were kept in float is left as it is. */
bool is_stored_for(const Target *target, const Convolution *conv);

/* Whether the model's opset has what the other forms of the root need. */
bool can_reshape_convolution(const Match *m, int64_t least_opset);

/* Whether block-conv would do more for the root than integers, whose patches grow with the taps. */
bool saves_more_in_blocks(Match *m);

/* It reads them all, so it is asked last. */
bool has_finite_weights(const Node *layer);

/* take_form for the root, with no decline in the report. */
bool take_form_quietly(Match *m, const void *site, const char *variant);

/* The whole of a rule whose forms are for this kind. Their site is the Convolution. */
bool rewrite_convolution(Match *m, ConvolutionKind kind);

/* Each form says how many nodes it runs and how many planes of weights it stores. They count
 * toward its price, and spoil it if they are more than the site's allowance. */
void account_for(Match *m, const Convolution *conv, int n_nodes, int64_t planes);

/* A form's test: whether a tile or a block may share its NaNs and its rounding at this site. */
bool may_spread(const Match *m, const void *site);

/* growth.c */

/* What this many planes of transformed weights, each [filters, channels], add to the model. */
uint64_t growth_of(const Convolution *conv, int64_t planes);

/* Adds it to the model's, for a form that is taken. Sites that share weights share these too. */
void record_growth(Match *m, const Convolution *conv, int64_t planes);

/* The root's share of the target's max_growth. */
uint64_t growth_allowance(Match *m);

/* tiles.c */

/* An image in tiles that are `step` apart. The result may reach past the original's edges. */
Value *emit_tiled(Match *m, const Convolution *conv, const Transform *along_axis, int64_t step);

/* layout.c. A size is an int64 tensor of one element; later rules fold those that are known. */

Value *size_constant(Match *m, int64_t size);
Value *size_along(Match *m, Value *value, int axis);
Value *size_plus(Match *m, Value *size, int64_t term);
Value *size_times(Match *m, Value *size, int64_t factor);
Value *size_shared(Match *m, Value *size, int64_t divisor); /* rounded up */

/* Of the convolution's result along an axis of x. */
Value *size_after(Match *m, Value *x, int axis, const FixedWindow *window);

Value *reshape_to(Match *m, Value *value, Inputs sizes);

/* The whole numbers below the product of the sizes, in a tensor of those sizes. */
Value *emit_places(Match *m, Inputs sizes);

/* The first `sizes` elements along as many axes, from `first_axis` on. */
Value *emit_crop(Match *m, Value *value, int first_axis, Inputs sizes);

/* Adds the bias, if any, to a value that has `later_axes` after its channels. */
Value *emit_bias(Match *m, const Convolution *conv, Value *value, int later_axes);

#endif
