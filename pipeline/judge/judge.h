/* The verdict on one output, from the figures that the child measured. */
#ifndef PIPELINE_JUDGE_JUDGE_H
#define PIPELINE_JUDGE_JUDGE_H

#include "pipeline/judge/figures.h"
#include "pipeline/judge/threshold.h"

/* From best to worst. */
typedef enum { VERDICT_PASSED, VERDICT_INCONCLUSIVE, VERDICT_FAILED } Verdict;

const char *verdict_name(Verdict verdict);

typedef struct {
    Verdict verdict;
    double excess;      /* the figure over its limit, for the criterion that decided */
    const char *inputs; /* the set on which that figure is worst; it lives as long as the figures */
    bool by_noise;      /* the original's own noise excused it */
    char reason[320];   /* goes on from "the output 'x' " */
} Judgement;

/* `noise` has the same figures between the original and its nudged copy, or is NULL. */
Judgement judge_output(const Threshold *threshold, const OutputFigures *output,
                       const OutputFigures *noise);

bool judgement_is_worse(const Judgement *judgement, const Judgement *other);

#endif
