/* Copies a model's nodes into a graph of another. Weights stay where they are on disk. */
#ifndef GENERATOR_SPLICE_H
#define GENERATOR_SPLICE_H

#include "ir/graph.h"

typedef struct {
    const Model *part;
    Graph *graph; /* at whose end the copies go */
    Map *weights; /* for all splices into one model: a sample to the weight that it has */
    Map copies;   /* a value of the part to what stands for it */
} Splice;

/* An empty model for the nodes of these parts. Any but the last may be NULL. */
Model *splice_new_model(const Model *const parts[], size_t n_parts, Onnx__Graph *proto);

void splice_bind(Splice *splice, const Value *input, Value *given);

/* After each input without a default is bound. */
void splice_nodes(Splice *splice);

/* What stands for a value of the part. */
Value *splice_value(Splice *splice, const Value *value);

#endif
