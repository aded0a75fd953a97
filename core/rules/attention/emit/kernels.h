/* A provider picks one of several attention kernels at run time. These steer it to a fast one, and
 * around the inputs on which its choice fails. */
#ifndef RULES_ATTENTION_EMIT_KERNELS_H
#define RULES_ATTENTION_EMIT_KERNELS_H

#include "rules/attention/emit/emit.h"

/* Whether a fast kernel may take the site's mask as a bias. None takes key padding. */
bool has_kernel_for_bias(const Match *m, const Attention *attention);

/* That kernel is picked by the length of the queries, and then refuses a bias whose rows are not
 * aligned. Spare queries give both lengths one remainder, so it is picked just where it can run. */
bool needs_spare_queries(const Match *m, const Attention *attention, const Value *bias);

/* Pads merged queries and their bias. Gives the number of spare ones, or NULL for none. */
Value *add_spare_queries(Match *m, const Attention *attention, Value **query, Value **bias);
Value *drop_spare_queries(Match *m, Value *merged, Value *spare);

/* One kernel for sites without a mask applies the usual scale, whatever the node says. Gives the
 * factor that the queries must then bear, or 1. */
Number scale_for_queries(const Match *m, const Attention *attention, const Mask *mask,
                         Number scale);

/* Tells the user of the sizes past which every kernel that may be picked fails. */
void assume_kernel_limits(Match *m, const Attention *attention, const Mask *mask);

/* Whether the CPU runs this MultiHeadAttention by its tiled kernel, if it has no mask. */
bool takes_tiled_kernel(const Node *node);

#endif
