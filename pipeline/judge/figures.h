/* What the child measured on one output, over all sets of inputs. */
#ifndef PIPELINE_JUDGE_FIGURES_H
#define PIPELINE_JUDGE_FIGURES_H

#include <stdbool.h>
#include <stdint.h>

/* No text is NULL. */
typedef struct {
    const char *name;
    const char *fault; /* what no rounding explains, such as another shape */
    bool measured;     /* without that, the numbers are all 0 */
    bool unreadable, random, is_cache;
    int64_t elements, unequal;

    double max_error, relative_error, mask_error, squared_error, magnitude;
    /* As relative_error: of the median set, and of those that are far off by their own scale. */
    double median_error, gross_error;
    double cosine, gain;
    double cosine_distance, set_distance, row_distance; /* the mean, and the worst set and row */

    bool is_decided;  /* it follows from a choice among floats */
    int64_t telling;  /* the integers that are no background */
    double strays;    /* the share of a selection's rows, by weight, that have no match */
    double changed;   /* the share of the batch's items whose rows are not the same */
    double score_gap; /* the widest that a change of rows has crossed */

    int64_t logit_rows; /* 0 unless it is logits */
    double kl, set_kl, top_agreement;

    /* The label of the set on which each figure is worst. */
    struct {
        const char *fault, *unequal, *error, *distance, *row, *kl, *strays, *gap, *gross;
    } worst;
} OutputFigures;

#endif
