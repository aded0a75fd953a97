#include "rules/attention/emit/kernels.h"

#include <math.h>

/* A scale that is this close to the usual one differs from it by the rounding of float16. */
#define SCALE_TOLERANCE 2e-3

bool takes_tiled_kernel(const Node *node)
{
    for (int i = MHA_QUERY; i <= MHA_VALUE; i++) {
        if (!input_of(node, i) || rank_of(input_of(node, i)) != 3)
            return false;
    }
    return node->n_inputs <= MHA_PAST_KEY && node->n_outputs == 1 &&
           node->outputs[0]->type == DT_FLOAT && !attr_int(node, "unidirectional", 0);
}

static bool has_kernel_for_length(const Match *m, const Attention *attention, const Sym *length)
{
    int64_t alignment = m->target->provider->bias_alignment, queries;
    return alignment && attention->operand[QUERY].size % alignment == 0 &&
           attention->operand[VALUE].size % alignment == 0 &&
           !(sym_to_int(sym_resolve(length), &queries) && queries % alignment);
}

bool has_kernel_for_bias(const Match *m, const Attention *attention)
{
    return has_kernel_for_length(m, attention, attention->operand[QUERY].length);
}

/* Keys less queries, up to a multiple of the alignment that keeps it from being negative. */
static const Sym *misalignment(const Match *m, const Value *bias)
{
    return sym_add(dim_of(bias, 3),
                   sym_times(dim_of(bias, 2), m->target->provider->bias_alignment - 1));
}

bool needs_spare_queries(const Match *m, const Attention *attention, const Value *bias)
{
    if (!bias || !has_kernel_for_length(m, attention, dim_of(bias, 2)))
        return false;
    const Sym *alignment = size_of(m, m->target->provider->bias_alignment);
    return !sym_quotient(dim_of(bias, 3), alignment) &&
           !sym_quotient(misalignment(m, bias), alignment);
}

/* Appends `sign * count` rows of zeros. */
static Value *pad_rows(Match *m, Value *value, Value *count, int sign)
{
    int64_t where[2 * MAX_RANK] = {0};
    int rank = MAX(rank_of(value), 2);
    where[2 * rank - 2] = sign;
    Value *pads = emit(m, OP_Mul, IN(count, constant_ints(m, 2 * rank, where)), NO_ATTRS);
    return emit(m, OP_Pad, IN(value, pads), NO_ATTRS);
}

Value *add_spare_queries(Match *m, const Attention *attention, Value **query, Value **bias)
{
    if (!needs_spare_queries(m, attention, *bias))
        return NULL;
    need_opset(m, 11, "a Pad by a computed amount");
    Value *alignment = constant_scalar(m, DT_INT64, m->target->provider->bias_alignment);
    Value *spare = emit(m, OP_Mod, IN(emit_size(m, misalignment(m, *bias)), alignment), NO_ATTRS);
    *query = pad_rows(m, *query, spare, 1);
    *bias = pad_rows(m, *bias, spare, 1);
    return spare;
}

Value *drop_spare_queries(Match *m, Value *merged, Value *spare)
{
    return spare ? pad_rows(m, merged, spare, -1) : merged;
}

Number scale_for_queries(const Match *m, const Attention *attention, const Mask *mask, Number scale)
{
    Number factor = scale * sqrtl((Number)attention->operand[QUERY].size);
    bool may_be_ignored = m->target->provider->ignores_half_scale && !mask->bias &&
                          !mask->padding && target_runs_in_half(m->target, attention->type);
    return may_be_ignored && fabsl(factor - 1) > SCALE_TOLERANCE ? factor : 1;
}

static void assume_at_most(Match *m, const Sym *size, int64_t limit, const char *what)
{
    if (limit && !sym_at_most(size, limit))
        assume(m, job_format(m->job, "%s at most %lld; past that, a run on the %s provider fails",
                             what, (long long)limit, m->target->provider->name));
}

void assume_kernel_limits(Match *m, const Attention *attention, const Mask *mask)
{
    const Provider *provider = m->target->provider;
    assume_at_most(m, attention->batch, provider->max_batch, "the batch is");
    if (mask->causal || mask->padding)
        assume_at_most(m, attention->operand[KEY].length, provider->max_masked_keys,
                       "under a causal or key padding mask, the keys number");
}
