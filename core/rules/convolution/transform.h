/* Ways to filter a block of inputs with fewer multiplications than taps times outputs:
 *
 *     y = outputs * ((filter * w) . (inputs * x))
 *
 * where `.` multiplies element by element. Over many channels only that product counts. */
#ifndef RULES_CONVOLUTION_TRANSFORM_H
#define RULES_CONVOLUTION_TRANSFORM_H

#include "rewrite/rule.h"

typedef struct {
    int64_t rows, columns;
    double *at;
} Coefficients;

typedef struct {
    Coefficients inputs;  /* [products, inputs of a block] */
    Coefficients filter;  /* [products, taps] */
    Coefficients outputs; /* [outputs of a block, products] */
} Transform;

/* Up to this many inputs, a block is transformed by interpolation: Winograd's F(m, taps). Longer
 * ones would lose precision by that, and take a Fourier transform. */
#define LONGEST_INTERPOLATED 8

/* For blocks of `length` inputs, an even number of at least 4 and more than `taps`. */
Transform block_transform(Job *job, int64_t length, int64_t taps);
int64_t block_products(int64_t length);

/* Two outputs of three taps, on an axis whose every element has been doubled. A block is three
 * elements of the axis as it was, and the next block starts one further. */
Transform doubling_transform(Job *job);

/* The same along both axes of an image. */
Transform transform_squared(Job *job, const Transform *transform);

Coefficients coefficients_of(Job *job, int64_t rows, int64_t columns, const double *numbers);
Coefficients kronecker_product(Job *job, Coefficients a, Coefficients b);

/* Equal matrices are one tensor, so sites that share weights share the transformed ones too. */
const Tensor *coefficients_tensor(Match *m, Coefficients matrix, DType type);

#endif
