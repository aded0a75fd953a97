/* Changing what a graph returns, for the copies that tell more than the model does. */
#ifndef PROBE_OUTLETS_H
#define PROBE_OUTLETS_H

#include "ir/graph.h"

/* Gives the graph further outputs, whose types are left to the runtime. */
void graph_add_outputs(Graph *graph, Value *const values[], const char *const names[],
                       size_t count);

/* Makes room for more outputs; `n_outputs` stays as it is. */
void node_widen(Node *node, size_t more);

/* Puts a new node in front of `successor`, and gives its output. */
Value *node_insert(Node *successor, Op op, Value *const inputs[], size_t count);

#define INSERT(successor, op, ...) \
    node_insert(successor, op, (Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})))

#endif
