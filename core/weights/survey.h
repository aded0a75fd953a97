/* Statistics of a float32 tensor, each from one pass in constant memory. */
#ifndef WEIGHTS_SURVEY_H
#define WEIGHTS_SURVEY_H

#include "weights/tensor.h"

/* The largest absolute value; NaN if there is one. */
float tensor_magnitude(const Tensor *tensor);

/* The smallest absolute value. */
float tensor_least_magnitude(const Tensor *tensor);

/* Some rows of a matrix, an even number unless they are its last. They last until the next peek. */
typedef struct {
    const float *rows;
    size_t first, count;
} Band;

/* Steps through a matrix, from a zeroed band; false after the last. */
bool survey_next_band(const Tensor *matrix, Band *band);

/* For each index along `axis` of a matrix, the mean of its weights or of their squares. */
float *survey_means(const Tensor *matrix, int axis, bool of_squares);

#endif
