#include "rules/attention/emit/forms.h"

/* Best first. A form that takes in the cache has a twin that leaves it alone, as a mask may depend
 * on the cache. The figures are those of make bench-forms. */
/* clang-format off */
static const AttentionForm forms[] = {
    {"standard",      wants_standard,    emit_standard,      UNMEASURED},
    {"interleaved",   can_interleave,    emit_interleaved,   UNMEASURED},
    {"packed",        NULL,              emit_packed,        ON_CPU(0.84)},
    {"grouped_query", can_group_queries, emit_grouped_query, ON_CPU(0.52)},
    {"folded_cached", can_fold,          emit_folded_cached, ON_CPU(0.96)},
    {"folded",        can_fold,          emit_folded,        ON_CPU(1.15)},
    {"cached",        NULL,              emit_cached,        ON_CPU(0.95)},
    {"multi_head",    NULL,              emit_multi_head,    ON_CPU(0.98)},
};
/* clang-format on */

_Static_assert(COUNT_OF(forms) == N_ATTENTION_FORMS, "the rule makes one attempt for each form");

const AttentionForm *choose_form(Match *m, const Attention *attention, const MaskProof *proof)
{
    const AttentionForm *last = &forms[N_ATTENTION_FORMS - 1];
    int n_tried = 0;
    for (const AttentionForm *form = forms; form <= last; form++) {
        if (plan_has(m->plan, CHOICE_AVOID, form->name) ||
            (form->needs && !form->needs(m, attention, proof)))
            continue;
        bool pays = form == last ? need_profit(m, "fused attention", form->speedup)
                                 : is_worth_it(m, form->speedup);
        if (pays && n_tried++ == m->attempt)
            return form;
    }
    return NULL;
}
