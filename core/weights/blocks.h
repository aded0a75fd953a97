/* Weights in blocks, each with a scale of its own, and at 4 bits a zero point too. */
#ifndef WEIGHTS_BLOCKS_H
#define WEIGHTS_BLOCKS_H

#include "weights/feedback.h"
#include "weights/tensor.h"

typedef struct {
    int bits, size; /* 4 or 8; the weights in a block, at most 64 */
    bool padded;    /* each line has whole blocks of codes, and an even number of zero points */
    const Feedback *feedback; /* NULL to round each weight to its nearest code */
} BlockFormat;

/* Matrices with a row for each line. A weight is (code - zero) * scale. */
typedef struct {
    const Tensor *codes;  /* uint8, not yet packed */
    const Tensor *scales; /* float32 */
    const Tensor *zeros;  /* like the codes; NULL at 8 bits, where each is 128 */
} Blocks;

/* `lines` is a float32 matrix of finite weights, and each of its rows is cut into blocks. */
Blocks blocks_of(const Tensor *lines, BlockFormat format);

/* The squared rounding error of a column over its energy, as the mean of all columns, from a sample
 * of the lines. Small weights beside large ones make it large, and they meet large activations. */
float blocks_error(const Tensor *lines, BlockFormat format);

/* For a format with feedback: the squared error of the MatMul's result over its energy, as
 * feedback.h has them, from a sample of the lines. */
double blocks_result_error(const Tensor *lines, BlockFormat format);

#endif
