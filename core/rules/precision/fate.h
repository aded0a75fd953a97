/* What becomes of a value further on in the model. */
#ifndef RULES_PRECISION_FATE_H
#define RULES_PRECISION_FATE_H

#include "rewrite/rule.h"

enum {
    FATE_MULTIPLIED = 1 << 0, /* some later product or convolution reads it */

    /* These two end at the next product with weights. */
    FATE_ATTENDED = 1 << 1, /* attention reads it, fused or as a product of two activations */
    FATE_DELICATE = 1 << 2  /* it becomes an angle, an integer or a decision */
};

/* The first call traces the whole model. A value that was made since has no fate. */
unsigned fate_of(Match *m, const Value *value);

/* These look a few nodes ahead, through nothing that multiplies by weights or normalizes. */

/* A position times a frequency: a small relative error is whole radians. */
bool makes_angles(const Node *node);

/* For a Softmax or its logarithm. */
bool makes_scores(const Node *node);

bool feeds_logarithm(const Node *node);

#endif
