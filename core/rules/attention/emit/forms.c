#include "rules/attention/emit/forms.h"

/* Back to the layout of the original's result, whose own Transposes then cancel this one. */
static bool replace_result(Match *m, const Attention *attention, Value *merged)
{
    const Operand *q = &attention->operand[QUERY], *v = &attention->operand[VALUE];
    View view;
    bool composed =
        view_start(m->model->symbols, emit_cast(m, merged, attention->result->type), &view);
    view_reshape(&view, SHAPE(attention->batch, q->length, size_of(m, attention->heads),
                              size_of(m, v->size)));
    composed = composed && view_transpose(&view, (int[]){0, 2, 1, 3});
    view_reshape(&view, attention->result_frame);
    if (!composed || !view_transpose(&view, attention->result_perm))
        return decline(m, WHY_SHAPE, "the fused result cannot be laid out as %s",
                       shape_format(m->job, &attention->result->shape));
    return replace(m, attention->result, emit_view(m, &view));
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WHOLE_FORM(name)                                               \
    static bool name(Match *m, const void *context)                    \
    {                                                                  \
        const ProvedAttention *site = context;                         \
        Value *merged = emit_##name(m, site->attention, &site->proof); \
        return merged && replace_result(m, site->attention, merged);   \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

WHOLE_FORM(standard)
WHOLE_FORM(interleaved)
WHOLE_FORM(packed)
WHOLE_FORM(grouped_query)
WHOLE_FORM(folded_cached)
WHOLE_FORM(folded)
WHOLE_FORM(cached)
WHOLE_FORM(multi_head)

/* A form that takes in the cache has a twin that leaves it alone, as a mask may depend on it. */
/* clang-format off */
const Form attention_forms[N_ATTENTION_FORMS] = {
    {"standard",      wants_standard,    standard,      KERNEL_PLAIN},
    {"interleaved",   can_interleave,    interleaved,   KERNEL_PLAIN},
    {"packed",        NULL,              packed,        KERNEL_PACKED_ATTENTION},
    {"grouped_query", can_group_queries, grouped_query, KERNEL_GROUPED_QUERY},
    {"folded_cached", can_fold,          folded_cached, KERNEL_PLAIN},
    {"folded",        can_fold,          folded,        KERNEL_PLAIN},
    {"cached",        NULL,              cached,        KERNEL_PLAIN},
    {"multi_head",    NULL,              multi_head,    KERNEL_PLAIN},
};
/* clang-format on */
