/* What a node has to do, on any processor: its multiplications, and the bytes that it touches.
 * The `work` of its row in ops.def says how they follow from its sizes. */
#ifndef TARGET_WORK_H
#define TARGET_WORK_H

#include "facts/usual_sizes.h"

/* The units of work, each of which has a rate in costs.def. */
typedef enum {
    UNIT_FLOAT_PRODUCT, /* a multiplication */
    UNIT_INTEGER_PRODUCT,
    UNIT_CONVOLUTION,   /* a float multiplication in one */
    UNIT_STREAMED_BYTE, /* read or written by a kernel that computes */
    UNIT_MOVED_BYTE,    /* by one that only copies */
    UNIT_BRANCH,        /* one run of a subgraph */

    /* What a fast convolution takes beyond the work of its nodes. */
    UNIT_TILE_BYTE,      /* of a transformed image */
    UNIT_BLOCK_BYTE,     /* of a transformed signal */
    UNIT_REORDERED_BYTE, /* of an image that changes its layout */
    UNIT_FILTER_BYTE,    /* of transformed weights, which come from memory in each run */

    /* The same for an integer convolution. */
    UNIT_ROW,             /* that a kernel starts on, however short it is */
    UNIT_TRANSPOSED_BYTE, /* on the way to or from channels-last */
    UNIT_COUNT
} Unit;

/* Fused kernels that do the work of their parts at another speed, which costs.def has. */
typedef enum {
    KERNEL_PLAIN,
    KERNEL_UNMASKED_ATTENTION, /* against the same with a mask */
    KERNEL_PACKED_ATTENTION,
    KERNEL_GROUPED_QUERY,
    KERNEL_SKIP_LAYER_NORM,
    KERNEL_SKIP_RMS_NORM,
    KERNEL_LATE_BIAS, /* one that adds a bias which the product before it could have added */
    KERNEL_EMBED_LAYER_NORM,
    KERNEL_COUNT
} Kernel;

typedef struct {
    double of[UNIT_COUNT];
    Kernel kernel;
} Work;

/* Without that of its bodies. What the runtime computes once, when it loads the model, is none. */
Work node_work(const Node *node, UsualSizes *sizes);

/* How often one run of the node runs a body. A Loop's trips are taken for one. */
double body_runs(const Node *node, UsualSizes *sizes);

static inline double work_multiplications(const Work *work)
{
    return work->of[UNIT_FLOAT_PRODUCT] + work->of[UNIT_INTEGER_PRODUCT] +
           work->of[UNIT_CONVOLUTION];
}

/* Those at which the report counts work. */
#define REPORTED_SIZES ((UsualSizes){.batch = 1, .length = 128})

typedef struct {
    double all;
    double in_float;      /* of any width */
    double in_wide_float; /* of 32 bits or more */
} Multiplications;

/* Of one run. An If counts as its larger branch. */
Multiplications graph_multiplications(const Graph *graph, UsualSizes *sizes);

#endif
