/* What becomes of a value further on in the model. */
#ifndef RULES_PRECISION_DOWNSTREAM_H
#define RULES_PRECISION_DOWNSTREAM_H

#include "rewrite/rule.h"

enum {
    DOWNSTREAM_MULTIPLIED = 1 << 0, /* some later product or convolution reads it */

    /* These end at the next product with weights. */
    DOWNSTREAM_ATTENDED = 1 << 1, /* attention reads it, fused or as a product of two activations */
    DOWNSTREAM_DELICATE = 1 << 2, /* it becomes an angle, an integer or a decision */
    DOWNSTREAM_NORMALIZED = 1 << 3, /* a norm reads it, so the model works at any scale of it */
    DOWNSTREAM_CENTRED = 1 << 4,    /* the same, and at any offset of each channel */
    DOWNSTREAM_RECTIFIED = 1 << 5,  /* its magnitude or its square is taken */
    DOWNSTREAM_QUANTIZED = 1 << 6,  /* the model itself rounds it to a few bits */

    /* These go on through products. */
    DOWNSTREAM_LOGGED = 1 << 7,  /* a Log reads it, with no norm or exponential between */
    DOWNSTREAM_ROUNDED = 1 << 8, /* it is rounded to whole numbers, with only floats between */
    DOWNSTREAM_SIZES = 1 << 9,   /* its elements decide a size or an offset */
    DOWNSTREAM_VOCODED = 1 << 10 /* a 1-D ConvTranspose upsamples it, as a vocoder's does */
};

/* The first call traces the whole model, and so does one for a value that was made since. */
unsigned downstream_use(Match *m, const Value *value);

/* With those of the node's other results. */
unsigned downstream_of_node(Match *m, const Node *node);

/* A product, a convolution or attention. */
bool multiplies(const Node *node);

/* A magnitude, a power, or a value times itself. */
bool rectifies(const Node *node);

/* These look a few nodes ahead, through nothing that multiplies by weights or normalizes. */

/* A position times a frequency: a small relative error is whole radians. */
bool makes_angles(const Node *node);

/* For a Tanh, as in the gated layers of a WaveNet. */
bool makes_gates(const Node *node);

/* For a Softmax or its logarithm. */
bool makes_scores(const Node *node);

#endif
