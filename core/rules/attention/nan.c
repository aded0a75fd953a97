/* The sites at which fusing would change what a NaN does (see facts/dead_rows.c). */
#include "rules/attention/attention.h"

#include <math.h>

/* A fused kernel may give a finite row where every key is at -inf. */
static bool need_untested_dead_rows(Match *m, const Attention *attention, const MaskProof *proof)
{
    bool may_die = proof->kind == MASK_PADDING
                       ? isinf(proof->filter)
                       : proof->kind == MASK_BIAS && input_of(m->root, 0)->reach == REACH_INFINITE;
    if (!may_die || attention->zeroes_dead_rows || !m->model->tests_dead_rows)
        return true;
    decline(m, WHY_INEXACT,
            "a row with every key masked by -inf is NaN, and the graph tests for NaN later");
    return advise(m, "mask with a finite value, or replace the NaN right after the Softmax");
}

/* The fused kernels pass on a NaN that a fill or the guard would hide. One that is in V too is
 * never hidden. */
static bool need_no_hidden_nan(Match *m, const Attention *attention)
{
    bool hides[] = {[QUERY] = attention->zeroes_dead_rows, [KEY] = attention->zeroes_dead_rows};
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        hides[QUERY] |= step->kind == STEP_FILL && isfinite(step->number);
        hides[KEY] |= step->kind == STEP_FILL;
    }
    for (int i = QUERY; i <= KEY; i++) {
        const Node *origin = attention->operand[i].value->nan_origin;
        if (!hides[i] || !origin || origin == attention->operand[VALUE].value->nan_origin)
            continue;
        decline(m, WHY_INEXACT,
                "it can hide the NaN of an earlier row with every key masked by -inf");
        return advise(m, "mask the earlier layers with a finite value");
    }
    return true;
}

bool need_same_nans(Match *m, const Attention *attention, const MaskProof *proof)
{
    return need_untested_dead_rows(m, attention, proof) && need_no_hidden_nan(m, attention);
}
