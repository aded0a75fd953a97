/* How many bits each matrix gets under precision=int4, and its weights in blocks. */
#ifndef RULES_PRECISION_INT4_WEIGHTS_H
#define RULES_PRECISION_INT4_WEIGHTS_H

#include "rules/precision/conditioning.h"
#include "weights/blocks.h"

typedef struct {
    Conditioning conditioning;
    const Tensor *lines; /* the conditioned matrix as [vectors, channels], in float32 */
    BlockFormat format;  /* not padded */
} Int4Weights;

/* Worked out at the first call, and the bits of all the matrices with it. */
const Int4Weights *int4_weights_of(Match *m, const Matrix *matrix);

#endif
