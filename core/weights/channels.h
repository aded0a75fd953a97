/* A convolution's weights for an input whose channels each have a scale. */
#ifndef WEIGHTS_CHANNELS_H
#define WEIGHTS_CHANNELS_H

#include "weights/tensor.h"

/* Each float32 weight times the factor of the channel that it reads. There is one for each channel
 * of the input, over all groups. */
const Tensor *tensor_scale_channels(const Tensor *filters, const Tensor *factors);

#endif
