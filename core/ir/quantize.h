/* Symmetric int8 weights, with a scale for each column. */
#ifndef IR_QUANTIZE_H
#define IR_QUANTIZE_H

#include "ir/tensor.h"

typedef struct {
    const Tensor *scales;     /* NULL if a weight is not finite */
    const float *row_lengths; /* each over the root mean square of all */
    float row_spread;         /* the largest of those */
} Calibration;

/* Reads a float32 matrix once.
 *
 * Without VNNI, x86 adds the uint8 x int8 products of rows 2k and 2k + 1 in 16 bits, and saturates.
 * So a scale also keeps the sum of each such pair within 128, where 255 times it still fits. That
 * leaves more steps than halving every weight's range, which is the usual cure. */
Calibration quantize_calibrate(const Tensor *matrix);

/* Rounds each weight over its scale to nearest, ties to even. */
void quantize_run(int8_t *out, const float *weights, const float *scales, size_t count);

#endif
