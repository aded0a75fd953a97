/* Int8 filters whose rounding errors add up to nothing.
 *
 * Neighbouring pixels are alike, and rectified ones are all positive, so such errors cancel in a
 * convolution's sums. Each weight is rounded to nearest. Where the errors of a kernel add up to n
 * steps, the n weights that erred most that way are rounded the other way. The same is then done
 * over each whole filter. */
#ifndef WEIGHTS_BALANCE_H
#define WEIGHTS_BALANCE_H

#include "weights/tensor.h"

/* How a filter's weights follow each other. A kernel is the taps of one channel. */
typedef struct {
    int64_t taps;
    bool has_channels_last;
} FilterLayout;

/* Of a float32 matrix with a filter in each row, and its quantize_scales. No weight moves by a
 * whole step, so the limits that those keep still hold. */
const Tensor *balance_filters(const Tensor *matrix, FilterLayout layout, const Tensor *scales);

#endif
