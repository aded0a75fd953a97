/* Recording why a site was left. */
#include "rewrite/staging.h"

static Decline *entry_for(Match *m)
{
    Decline **link = &m->site->declines;
    while (*link && (*link)->rule != m->rule)
        link = &(*link)->next;
    if (!*link) {
        *link = NEW(m->job, Decline);
        (*link)->rule = m->rule;
    }
    return *link;
}

bool decline(Match *m, Why why, const char *format, ...)
{
    Staging *staging = m->staging;
    staging->last_decline = NULL;
    if (!m->site || m->rule->is_cleanup)
        return false;
    Decline *entry = entry_for(m);
    if (entry->sweep == staging->sweep && entry->progress >= staging->progress)
        return false;
    va_list arguments;
    va_start(arguments, format);
    const char *detail = job_vformat(m->job, format, arguments);
    va_end(arguments);
    *entry = (Decline){entry->next,
                       m->rule,
                       why,
                       format,
                       detail,
                       .sweep = staging->sweep,
                       .progress = staging->progress};
    staging->last_decline = entry;
    return false;
}

bool advise(Match *m, const char *hint)
{
    if (m->staging->last_decline)
        m->staging->last_decline->hint = hint;
    return false;
}

void suggest(Match *m, Hint hint)
{
    PUSH(m->job, &m->staging->outcome->hints, hint);
}

void spoil(Match *m)
{
    m->staging->spoiled = true;
}

bool need_rank(Match *m, const Value *value)
{
    if (rank_of(value) >= 0)
        return true;
    decline(m, WHY_SHAPE_UNKNOWN, "the rank of '%.200s' does not follow from the graph's inputs",
            value_label(value));
    return advise(m, "declare the inputs' shapes; shapes are also lost at operators that onnxfuse "
                     "does not know");
}

static bool provably_differ(const Value *a, const Value *b)
{
    bool differ = rank_of(a) != rank_of(b);
    for (int i = 0; !differ && i < rank_of(a); i++)
        differ = !sym_equal(dim_of(a, i), dim_of(b, i)) &&
                 (static_dim(a, i) >= 0 || static_dim(b, i) >= 0);
    return differ;
}

bool need_same_shape(Match *m, const Value *a, const Value *b)
{
    if (same_shape(a, b))
        return true;
    return need_rank(m, a) && need_rank(m, b) &&
           decline(m, provably_differ(a, b) ? WHY_SHAPE : WHY_SHAPE_UNKNOWN,
                   "'%.200s' is %s and '%.200s' is %s, but they must be alike", value_label(a),
                   shape_format(m->job, &a->shape), value_label(b),
                   shape_format(m->job, &b->shape));
}

bool need_constant(Match *m, const Value *value, const char *role)
{
    return (value->tensor && tensor_can_derive(value->tensor)) ||
           decline(m, WHY_CONSTANT, "the %s '%.200s' is not a constant", role, value_label(value));
}
