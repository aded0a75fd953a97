/* The weights of convolutions and recurrent layers, under precision=int8. */
#ifndef RULES_PRECISION_LAYERS_H
#define RULES_PRECISION_LAYERS_H

#include "rules/precision/ledger.h"

typedef struct {
    const Tensor *tensor; /* as float32, in the operator's own layout */
    bool is_finite;
    bool has_16_bits;  /* in the original */
    bool stays_stored; /* some other node needs it in float */
    Keep keep;
    ListedMatrix *listed;
} Layer;

typedef VEC(const Layer *) Layers;

/* The weights of one output: a filter, or a row of a gate. */
int64_t terms_of(const Node *node, const Tensor *weights);

/* For the survey of the model: lists the node's weights, if it is such a layer. */
void layers_survey(Match *silent, const Node *node);

/* The first call surveys the whole model. */
const Layers *layers_of(Match *m);

/* The weights to be quantized at this input of the root; NULL if there are none, or they decline.
 */
const Layer *layer_at(Match *m, int input);

/* A scale for each row of a matrix that holds the layer's weights; worked out at the first call. */
const Tensor *layer_scales(Match *m, const Tensor *rows, bool paired);

/* The constants that stand in for the weights. */
Value *layer_store_steps(Match *m, const Layer *layer, const Tensor *steps);
Value *layer_store_scales(Match *m, const Layer *layer, const Tensor *scales);

#endif
