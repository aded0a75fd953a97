/* Rounding that knows the activations. Each weight makes up for what the errors of those before it
 * would add to the MatMul's result.
 *
 * The activations' second moments are taken as a diagonal plus a few directions, so the error so
 * far is one number for each direction, and a line costs time in proportion to its length. */
#ifndef WEIGHTS_FEEDBACK_H
#define WEIGHTS_FEEDBACK_H

#include "base/job.h"
#include "weights/block_fit.h"

#define FEEDBACK_DIRECTIONS 8

/* Of one channel. The mean product of two is that of their `shared` parts. */
typedef struct {
    float square;                      /* its mean square, which is over 0 */
    float shared[FEEDBACK_DIRECTIONS]; /* how far it moves with each direction */
} Moments;

typedef struct Feedback {
    size_t channels;
    const Moments *moments;
    const float *importance;  /* of each channel's squared error, once others have made up for it */
    const struct Turn *turns; /* the order of rounding */
} Feedback;

const Feedback *feedback_new(Job *job, const Moments *moments, size_t channels);

/* A line of weights in blocks of `block_size`, each with its fit. */
typedef struct {
    const float *weights;
    const Fit *fits;
    size_t block_size;
    int bits;
    uint8_t *codes;
} BlockLine;

/* Fills in the codes. They are the same on any processor. */
void feedback_round(const Feedback *feedback, BlockLine line);

/* The mean squared error of the line's result. */
double feedback_error(const Feedback *feedback, BlockLine line);

/* The mean square of that result, if the channels were independent. */
double feedback_energy(const Feedback *feedback, const float *weights);

#endif
