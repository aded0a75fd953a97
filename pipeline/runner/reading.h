/* `outputs` and `tokens`: what the caller reads of the original, which is what is compared. */
#ifndef PIPELINE_RUNNER_READING_H
#define PIPELINE_RUNNER_READING_H

#include "pipeline/judge/rows.h"
#include "pipeline/runner/array.h"

/* How one output is cut. A zeroed one leaves it whole. */
typedef struct {
    enum { CUT_NOTHING, CUT_TO_FIRST, CUT_TO_LAST, CUT_PADDING } kind;
    size_t axis;
    char *mask; /* these five as in OnnxfuseTokenAxis */
    int64_t pad_id;
    bool zero_keeps, negatives_pad, is_counted;
} Cut;

Cut cut_of(const OnnxfuseTokenAxis *axis, const char *tokens);

/* Replaces the value by what is read of it. One that does not fit the cut stays whole, and so
 * differs from the result's. */
void cut_apply(const Cut *cut, Runtime *runtime, const OnnxfuseFeed *feed, OrtValue **value);

/* Where the array has a row for each token of the feed's mask, a copy with zeros for the padding,
 * for free(). Otherwise, and when out of memory, NULL. */
void *cut_padded_rows(const Cut *cut, const OnnxfuseFeed *feed, const Array *rows);

/* By the feed's mask; free() its array. Without a mask, and when out of memory, there is none. */
PaddedTokens cut_padded_tokens(const Cut *cut, const OnnxfuseFeed *feed);

#endif
