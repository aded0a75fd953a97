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
 * Under int4, a CHOICE_MOMENTS names a matrix, and describes the activations that it meets. Those
 * are many numbers, so each is one of MOMENT_DIGITS, in words with a space between them. For the
 * digit d, they are:
 *
 *   the surge    2^(d/2): the activations' energy, over that with their loudest rows damped. The
 *                other words are of the damped ones, and have a digit for each channel.
 *   the squares  2^(d/2): the channel's mean square, in any unit
 *   directions   d/UNCORRELATED - 1: its correlation with a common cause; up to MOST_DIRECTIONS */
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
