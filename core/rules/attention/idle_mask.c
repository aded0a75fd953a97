/* MultiHeadAttention(q, k, v, mask)  =>  If(the mask does anything, the same, the same without it)
 *
 * The CPU provider's tiled kernel takes no mask, and a single text or a batch of equal ones has no
 * padding. All layers share the condition. A batch with much padding gets that kernel too, by
 * per_text.h. */
#include "rewrite/branches.h"
#include "rules/attention/emit/kernels.h"
#include "rules/attention/emit/per_text.h"
#include "rules/rules.h"

/* In narrower attention the If costs more than that kernel saves. */
#define NARROWEST_WIDTH 128

/* The keys must be the queries: the promise then says that there are some to reduce a mask over. */
static bool is_worth_a_branch(const Match *m)
{
    const Value *query = input_of(m->root, MHA_QUERY);
    return m->target->provider->gains_from_idle_masks &&
           (m->forced || static_dim(query, 2) >= NARROWEST_WIDTH) && static_dim(query, 1) != 1 &&
           sym_equal(dim_of(query, 1), dim_of(input_of(m->root, MHA_KEY), 1));
}

static Value *emit_has_padding(Match *m, Value *padding)
{
    if (rank_of(padding) != 2 || padding->type != DT_INT32)
        return NULL;
    need_opset(m, 9, "a comparison of integers");
    return emit(m, OP_Less,
                IN(emit_total(m, OP_ReduceMin, padding), constant_scalar(m, DT_INT32, 1)),
                NO_ATTRS);
}

static Value *mask_of(const Node *node)
{
    Value *mask = input_of(node, MHA_SCORE_BIAS);
    while (made_by(mask, OP_Expand))
        mask = input_of(mask->producer, 0);
    return mask ? mask : input_of(node, MHA_PADDING);
}

/* A bias that differs by head or by query is there for positions, and is never all zeros. */
static Value *emit_has_bias(Match *m, Value *bias)
{
    if (rank_of(bias) != 4 || static_dim(bias, 1) != 1 || static_dim(bias, 2) != 1)
        return NULL;
    return emit_cast(m, emit_total(m, OP_ReduceL1, bias), DT_BOOL);
}

static void emit_with_inputs(Match *m, const Node *node, int n_inputs, Value *results[])
{
    Value *inputs[MHA_PAST_KEY];
    for (int i = 0; i < n_inputs; i++)
        inputs[i] = input_of(node, i);
    results[0] = emit_copy(m, node, (Inputs){n_inputs, inputs}, NO_ATTRS)->outputs[0];
}

static void emit_masked(Match *m, const void *node, Value *results[])
{
    emit_with_inputs(m, node, MHA_PAST_KEY, results);
}

static void emit_unmasked(Match *m, const void *node, Value *results[])
{
    emit_with_inputs(m, node, MHA_PADDING, results);
}

static void emit_text_by_text(Match *m, const void *node, Value *results[])
{
    results[0] = emit_per_text(m, node, mask_of(node));
}

/* Each layer makes this choice itself, so that a run without padding pays nothing for it. */
static void emit_padded(Match *m, const void *node, Value *results[])
{
    Value *mask = mask_of(node);
    if (can_run_per_text(node, mask))
        emit_if(m, emit_suits_per_text(m, mask),
                (Branches){emit_text_by_text, emit_masked, node, 1}, results);
    else
        emit_masked(m, node, results);
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    Value *padding = input_of(node, MHA_PADDING), *bias = input_of(node, MHA_SCORE_BIAS);
    /* Only in the main graph, so that no branch is split again. */
    if (node->graph->owner || !padding == !bias || !takes_tiled_kernel(node) ||
        !is_worth_a_branch(m))
        return false;
    Value *masks = padding ? emit_has_padding(m, padding) : emit_has_bias(m, mask_of(node));
    if (!masks)
        return false;
    Value *result;
    emit_if(m, masks, (Branches){emit_padded, emit_unmasked, node, 1}, &result);
    return replace(m, result_of(m), fused_as(m, result));
}

const Rule rule_idle_mask = {
    .name = "idle-mask",
    .summary = "Runs attention without its padding mask where a batch has no padding, or much",
    .stage = STAGE_BRANCHES,
    .starts = {OP_MultiHeadAttention},
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
};
