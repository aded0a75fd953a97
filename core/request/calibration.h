/* What calibration must measure of a model, and how the results come back in a Plan. It is not
 * installed.
 *
 * A choice of these kinds names a value of the original, and has decimal numbers, with a space
 * between them, as its `form`:
 *
 *   CHOICE_RANGE    the lowest and the highest number that the value's 256 codes stand for
 *   CHOICE_FACTORS  for each of its channels, the share of that range that it gets; else all of it
 *   CHOICE_MEANS    for a Conv's result: the mean of each channel that the Conv reads
 *
 * A Conv that has means and ranges becomes a QLinearConv. */
#ifndef REQUEST_CALIBRATION_H
#define REQUEST_CALIBRATION_H

#include <stddef.h>

#define CALIBRATED_RULE "int8-calibrated"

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

#endif
