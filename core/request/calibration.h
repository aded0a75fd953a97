/* What calibration must measure of a model, and how the results come back in a Plan. It is not
 * installed.
 *
 * Under int8, a choice of these kinds names a value of the original, and has decimal numbers, with
 * a space between them, as its `form`:
 *
 *   CHOICE_RANGE    the lowest and the highest number that the value's 256 codes stand for
 *   CHOICE_FACTORS  for each of its channels, the share of that range that it gets; else all of it
 *   CHOICE_MEANS    for a Conv's result: the mean of each channel that the Conv reads
 *
 * A Conv that has means and ranges becomes a QLinearConv.
 *
 * Under int4, a choice names a matrix, and describes the activations that it meets. Those are many
 * numbers, so each is one of MOMENT_DIGITS. For the digit d:
 *
 *   CHOICE_MOMENTS  words with a digit for each channel, and a space between them:
 *                   the first has its mean square, 2^(d/2) in any unit;
 *                   each other, its correlation with a common cause, d/UNCORRELATED - 1
 *   CHOICE_SURGE    2^(d/2): the energy of all rows over that in the moments, which damp loud ones
 *
 * A matrix with moments is rounded by them. With a surge too, they rank it for 8 bits. */
#ifndef REQUEST_CALIBRATION_H
#define REQUEST_CALIBRATION_H

#include <stddef.h>

#define CALIBRATED_RULE "int8-calibrated"

#define MOMENT_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
enum { HIGHEST_DIGIT = 63, UNCORRELATED = 32, MOST_DIRECTIONS = 8 };

typedef struct {
    const char *name;
    size_t group;       /* values that are added or pooled need the same factors */
    const char *addend; /* if it is only added to this one and then rectified; or NULL */
} OnnxfuseRanged;

typedef struct {
    const char *result, *input;
    const char *weights;  /* as keep_float takes them */
    double seconds_saved; /* by an estimate */
} OnnxfuseCalibratedLayer;

/* Each comes once, in the graph's order. Their texts last only for the call. */
typedef struct {
    void (*visit_value)(void *context, const OnnxfuseRanged *value);
    void (*visit_layer)(void *context, const OnnxfuseCalibratedLayer *layer);
    void *context;
} OnnxfuseSurvey;

/* A MatMul of a result under int4. Several may have one matrix. */
typedef struct {
    const char *matrix; /* as the report lists it */
    const char *input;  /* the value in that result */
    size_t channels;
} OnnxfuseBlockMatMul;

typedef void (*OnnxfuseVisitBlockMatMul)(void *context, const OnnxfuseBlockMatMul *matmul);

#endif
