/* Changing what a graph returns, for the copies that tell more than the model does. */
#ifndef PROBE_OUTLETS_H
#define PROBE_OUTLETS_H

#include "ir/graph.h"

/* Gives the graph further outputs, whose types are left to the runtime. */
void graph_add_outputs(Graph *graph, Value *const values[], const char *const names[],
                       size_t count);

/* Makes room for more outputs; `n_outputs` stays as it is. */
void node_widen(Node *node, size_t more);

#endif
