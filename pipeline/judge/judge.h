/* The verdict on one output, from the figures that the child measured. */
#ifndef PIPELINE_JUDGE_JUDGE_H
#define PIPELINE_JUDGE_JUDGE_H

#include "pipeline/judge/status.h"
#include "pipeline/judge/threshold.h"

typedef struct {
    Verdict verdict;
    double excess;      /* the figure over its limit, for the criterion that decided */
    const char *inputs; /* the set on which that figure is worst; it lives in the output's entry */
    bool by_noise;      /* the original's own noise excused it */
    char reason[320];   /* goes on from "the output 'x' " */
} Judgement;

/* `output` is the child's entry for it. `noise` is the same between the original and its nudged
 * copy, or NULL. */
Judgement judge_output(const Threshold *threshold, const json_t *output, const json_t *noise);

bool judgement_is_worse(const Judgement *judgement, const Judgement *other);

#endif
