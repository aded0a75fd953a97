/* A float output row by row, each row about its own mean. Neither a few large rows nor an offset
 * that a row's elements share, as logits do, can then hide an error. */
#ifndef PIPELINE_JUDGE_ROWS_H
#define PIPELINE_JUDGE_ROWS_H

#include "pipeline/runner/array.h"

#define FAINT_PROBABILITY 0.01

typedef struct {
    uint64_t count;
    /* Half the squared distance over the original's squared length, which is 1 - cosine where the
     * lengths agree: its sum over the rows, and its largest. */
    double distance, worst_distance;
} RowFigures;

typedef struct {
    uint64_t count, same_top;
    double kl; /* the sum over the rows, in nats */
} LogitFigures;

/* For each token of a batch. A zeroed one knows of no padding. */
typedef struct {
    bool *is_padding;
    size_t count;
} PaddedTokens;

/* Both take arrays of one shape and type, and are false when out of memory. Where rows are too
 * short to have a meaningful mean, rows_add adds none. A row of a map of probabilities may
 * well be blank, so it is measured against the rows that are not. */
bool rows_add(RowFigures *figures, const Array *original, const Array *result, bool is_map);

/* The logits of padding are often so sure that they would dilute the mean, so they are left out. */
bool logits_add(LogitFigures *figures, const Array *original, const Array *result,
                PaddedTokens padded);

#endif
