/* The first layers of a model. They have its inputs, and so the real masks and sizes, and show what
 * a form of their sites costs in a fraction of the time. */
#ifndef API_EXCERPT_H
#define API_EXCERPT_H

#include "ir/graph.h"

/* Before the import: the only output becomes the product that has this share of them before it. */
void model_keep_excerpt(Model *model, double share);

#endif
