/* Detections and top-k rows as sets. A near tie between two scores can swap rows, or put another
 * one last; the rows that both models have are then compared as any output is. */
#ifndef PIPELINE_JUDGE_MATCHING_H
#define PIPELINE_JUDGE_MATCHING_H

#include "pipeline/runner/array.h"

/* One output of both models. */
typedef struct {
    Array original, result;
    size_t row_axis;
    void *owned[2]; /* the arrays' data, once that is a copy */
} ArrayPair;

typedef struct {
    /* A row weighs more the further its score is above the lowest. A stray has no match. */
    double weight, stray_weight;
    /* The widest gap in score that a change has crossed, less what the scores' own errors explain,
     * as a share of the largest score. */
    double gap;
    /* The items of the batch that have rows, and those with a stray or with other leaders. */
    uint64_t groups, changed_groups;
} MatchFigures;

typedef struct {
    bool exact;      /* both models round to float32 or finer */
    bool suppresses; /* so that a near tie can remove a row of any score */
    bool is_unordered;
} Matching;

/* Whether it has as many rows as `other` in each model, and is alike in both but for those. */
bool pair_goes_with(const ArrayPair *pair, const ArrayPair *other);

/* Leaves in the pairs, which go with each other, the matched rows in the original's order. False,
 * with nothing changed, where they are too large. */
bool match_rows(ArrayPair *const pairs[], size_t count, Matching how, MatchFigures *figures);

#endif
