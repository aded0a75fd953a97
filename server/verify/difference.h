/* How far one output of the result lies from the original's, gathered over all runs. */
#ifndef SERVER_VERIFY_DIFFERENCE_H
#define SERVER_VERIFY_DIFFERENCE_H

#include "server/verify/runtime.h"

/* A zeroed one has seen nothing. */
typedef struct {
    const char *fault; /* what no rounding explains, such as another shape */
    bool unreadable;   /* a value was of a kind that cannot be compared */
    bool undefined;    /* the original had a NaN */
    uint64_t compared;
    uint64_t unequal; /* among integers, booleans and strings */

    double max_error, max_magnitude;
    double max_mask_error; /* relative, among the values near the type's limit */
    /* Sums of each run's mean, so that a short run counts as much as a long one. */
    double product, original_square, result_square;
} Difference;

void difference_add(Difference *difference, Runtime *runtime, OrtValue *original, OrtValue *result);

/* The largest error as a share of the largest magnitude. */
double difference_relative(const Difference *difference);

double difference_cosine(const Difference *difference);

/* The result's norm over the original's, which the cosine cannot see. */
double difference_gain(const Difference *difference);

#endif
