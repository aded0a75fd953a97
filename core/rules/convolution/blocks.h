/* A signal that is cut into overlapping blocks.
 *
 * N is the batch, C and K the channels that go in and come out, and P the products of a block.
 * With a dilation of d, a block takes every d-th position, and d blocks interleave in a span. */
#ifndef RULES_CONVOLUTION_BLOCKS_H
#define RULES_CONVOLUTION_BLOCKS_H

#include "rules/convolution/convolution.h"

typedef struct {
    const Convolution *conv;
    const FixedWindow *window;
    Transform transform;
    int64_t span;                    /* in outputs */
    Value *batch, *length, *n_spans; /* the length is the result's */
    Value *padded;                   /* [positions, N, C], with zeros to the end of the last span */
    Value *places;                   /* of the inputs in that: [inputs, spans, dilation] */
    Value *n_regular;                /* the blocks in the spans */
    Value *drowned;                  /* the positions that get lone blocks after those; or NULL */
    Value *n_blocks;                 /* of both kinds */
    Value *n_rows;                   /* of each product: the blocks of the whole batch */
} Blocks;

/* block_conv.c: from [outputs, spans, dilation] to [length]. */
Value *emit_by_position(Match *m, const Blocks *blocks, Value *value);

/* lone_blocks.c */

/* The positions of the outputs that a far larger input in their block would spoil. */
Value *emit_drowned_positions(Match *m, const Blocks *blocks);

/* [inputs, positions]: the places of a block for each, whose first output is that position's. */
Value *emit_lone_places(Match *m, const Blocks *blocks, Value *positions);

#endif
