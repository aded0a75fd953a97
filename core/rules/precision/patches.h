/* A convolution as a product: the patch of its input that each output is computed from. */
#ifndef RULES_PRECISION_PATCHES_H
#define RULES_PRECISION_PATCHES_H

#include "facts/window.h"
#include "rewrite/rule.h"

#define MAX_SIDES 3

typedef struct {
    int n_sides;
    FixedWindow along[MAX_SIDES];
} Patch;

/* False unless the node is a Conv of one group, with a window in plain numbers. */
bool patch_of(const Node *node, Patch *patch);

/* From [batch, sides..., channels] to [batch, the result's sides..., taps * channels]. The padding
 * is `fill`, or zero for NULL. */
Value *emit_patches(Match *m, const Patch *patch, Value *x, Value *fill);

#endif
