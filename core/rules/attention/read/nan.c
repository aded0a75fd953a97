/* The sites at which fusing would change what a NaN does (see facts/dead_rows.c). */
#include "rules/attention/read/attention.h"

#include <math.h>

#include "facts/poles.h"

/* A fused kernel may give a finite row where every key is at -inf. */
static bool must_restore_nan(const Match *m, const Attention *attention, const MaskProof *proof)
{
    bool may_die = proof->kind == MASK_PADDING
                       ? isinf(proof->filter)
                       : proof->kind == MASK_BIAS && input_of(m->root, 0)->reach == REACH_INFINITE;
    return may_die && !attention->zeroes_dead_rows && m->model->tests_dead_rows;
}

static bool row_factors_may_be_nan(const Attention *attention)
{
    const Step *rows = row_scale_of(attention);
    return rows && (rows->operand->nan_origin || has_pole(rows->node));
}

/* One that is in V too is never hidden. */
static bool may_have_own_nan(const Attention *attention, int operand)
{
    const Value *own = attention->operand[operand].value, *values = attention->operand[VALUE].value;
    return (own->nan_origin && own->nan_origin != values->nan_origin) ||
           (own->fill_origin && own->fill_origin != values->fill_origin) ||
           (operand == QUERY && row_factors_may_be_nan(attention));
}

/* The fused kernels pass on a NaN that a fill or the guard would hide. */
static bool need_no_hidden_nan(Match *m, const Attention *attention)
{
    bool hides[] = {[QUERY] = attention->zeroes_dead_rows, [KEY] = attention->zeroes_dead_rows};
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        hides[QUERY] |= step->kind == STEP_FILL && isfinite(step->number);
        hides[KEY] |= step->kind == STEP_FILL;
    }
    for (int i = QUERY; i <= KEY; i++) {
        if (!hides[i] || !may_have_own_nan(attention, i))
            continue;
        decline(m, WHY_INEXACT,
                "its mask can hide a NaN in the %s, from a division by 0, a Log or an earlier "
                "mask of -inf",
                i == QUERY ? "queries" : "keys");
        return advise(m, "add an epsilon before each division and Log, and mask the earlier layers "
                         "with a finite value");
    }
    return true;
}

bool need_same_nans(Match *m, Attention *attention, const MaskProof *proof)
{
    attention->restores_nan = must_restore_nan(m, attention, proof);
    return need_no_hidden_nan(m, attention);
}
