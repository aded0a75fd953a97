/* How far one output of the result lies from the original's, on one set of inputs or on many. */
#ifndef PIPELINE_JUDGE_DIFFERENCE_H
#define PIPELINE_JUDGE_DIFFERENCE_H

#include "pipeline/judge/matching.h"
#include "pipeline/judge/rows.h"

#include <jansson.h>

typedef struct {
    double figure;
    const char *label; /* of the set */
} Worst;

enum { MOST_SET_ERRORS = 32 };

/* A zeroed one has seen nothing. */
typedef struct {
    OnnxfuseOutput meaning;
    PaddedTokens padded; /* in the one set that it is about to see */
    const char *fault;   /* what no rounding explains, such as another shape */
    bool unreadable;     /* a value was of a kind that cannot be compared */
    bool undefined;      /* the original had a NaN */
    bool random;         /* the original differs from run to run */
    uint64_t compared;
    uint64_t unequal; /* among integers, booleans and strings */
    uint64_t telling; /* those of them that are not the background of a large array */

    double max_error, max_magnitude;
    double max_mask_error;              /* relative, among the values near the type's limit */
    double set_errors[MOST_SET_ERRORS]; /* the largest of each of the first sets */
    size_t n_set_errors;
    /* Sums of each run's mean, so that a short run counts as much as a long one. */
    double product, original_square, result_square;
    RowFigures rows;
    LogitFigures logits;
    MatchFigures matches;

    struct {
        Worst fault, unequal, error, gross, distance, row, kl, strays, gap;
    } worst;
} Difference;

void difference_add(Difference *difference, Runtime *runtime, OrtValue *original, OrtValue *result);
void difference_add_arrays(Difference *difference, Runtime *runtime, const Array *original,
                           const Array *result);

/* Adds what one set showed. `label` must last. */
void difference_merge(Difference *whole, const Difference *set, const char *label);

/* The largest error as a share of the largest magnitude. */
double difference_relative(const Difference *difference);

/* For the reply, from which the parent reads it as OutputFigures. */
json_t *difference_to_json(const Difference *difference, const char *name);

bool value_has_nan(Runtime *runtime, OrtValue *value);

#endif
