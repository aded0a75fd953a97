/* The uses of an operator that the older of the supported releases get wrong or refuse. */
#ifndef TARGET_NEEDS_H
#define TARGET_NEEDS_H

#include "ir/graph.h"
#include "target/release.h"

/* A release that computes a node wrongly must not load it, and a model can only be closed to the
 * releases before one that brought something new (see stamp.c). So these two wait for 1.21, though
 * most of what they name is right in 1.20. */
#define SINCE_BROADCAST_BIAS RELEASE(1, 21, 0)
#define SINCE_CROSS_PADDING RELEASE(1, 21, 0)

/* [batch, 1, length, keys]. It is right in 1.21.1, but no model can be closed to 1.21.0 alone. */
#define SINCE_BIAS_PER_BATCH RELEASE(1, 22, 0)

/* GatherBlockQuantized. */
#define SINCE_4_BIT_TABLES RELEASE(1, 20, 0)
#define SINCE_8_BIT_TABLES RELEASE(1, 23, 0)

typedef struct {
    Release since;
    const char *what; /* NULL where every supported release will do */
} Need;

/* What the facts leave open counts as needed. */
Need node_need(const Node *node);

/* The same for a node whose shapes were once proved to suit `vouched`. */
Need node_need_within(const Node *node, Release vouched);

/* The same for the score bias of Attention and MultiHeadAttention. */
Release bias_need(const Shape *bias, const Sym *batch, int64_t heads);

#endif
