/* MultiHeadAttention(q, k, v, mask)  =>  If(the mask does anything, the same, the same without it)
 *
 * The CPU provider's tiled kernel takes no mask, and a single text or a batch of equal ones has no
 * padding. All layers share the condition. A batch with much padding gets that kernel too, by
 * per_text.h. */
#include "rewrite/branches.h"
#include "rewrite/forms.h"
#include "rules/attention/emit/kernels.h"
#include "rules/attention/emit/per_text.h"
#include "rules/rules.h"

/* The keys must be the queries: the promise then says that there are some to reduce a mask over. */
static bool attends_to_itself(const Node *node)
{
    const Value *query = input_of(node, MHA_QUERY);
    return static_dim(query, 1) != 1 &&
           sym_equal(dim_of(query, 1), dim_of(input_of(node, MHA_KEY), 1));
}

static Value *mask_of(const Node *node)
{
    Value *mask = input_of(node, MHA_SCORE_BIAS);
    while (made_by(mask, OP_Expand))
        mask = input_of(mask->producer, 0);
    return mask ? mask : input_of(node, MHA_PADDING);
}

/* A bias that differs by head or by query is there for positions, and is never all zeros. */
static bool has_mask_of_keys(const Node *node)
{
    const Value *mask = mask_of(node);
    if (!input_of(node, MHA_PADDING) == !input_of(node, MHA_SCORE_BIAS))
        return false;
    return input_of(node, MHA_PADDING)
               ? rank_of(mask) == 2 && mask->type == DT_INT32
               : rank_of(mask) == 4 && static_dim(mask, 1) == 1 && static_dim(mask, 2) == 1;
}

static Value *emit_does_anything(Match *m, const Node *node)
{
    Value *mask = mask_of(node);
    if (!input_of(node, MHA_PADDING))
        return emit_cast(m, emit_total(m, OP_ReduceL1, mask), DT_BOOL);
    need_opset(m, 9, "a comparison of integers");
    return emit(m, OP_Less, IN(emit_total(m, OP_ReduceMin, mask), constant_scalar(m, DT_INT32, 1)),
                NO_ATTRS);
}

static void emit_masked(Match *m, const void *node, Value *results[])
{
    results[0] = emit_shortened(m, node, MHA_PAST_KEY);
}

static void emit_unmasked(Match *m, const void *node, Value *results[])
{
    results[0] = emit_shortened(m, node, MHA_PADDING);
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

static bool emit_branches(Match *m, const void *node)
{
    Value *result;
    emit_if(m, emit_does_anything(m, node), (Branches){emit_padded, emit_unmasked, node, 1},
            &result);
    return replace(m, result_of(m), fused_as(m, result));
}

static const Form forms[] = {{"branched", .emit = emit_branches}};

/* The graph's cost for each of its attentions. */
static Cost layer_cost(Match *m)
{
    typedef struct {
        Cost cost;
        bool is_known;
    } LayerCost;
    LayerCost *layer = MEMO(m->job, m->memo, LayerCost, m->root->graph);
    if (!layer->is_known) {
        double share = 1 / (double)m->model->n_nodes_of[OP_MultiHeadAttention];
        *layer = (LayerCost){cost_plus(layer->cost, share, graph_cost(m->root->graph)), true};
    }
    return layer->cost;
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    /* Only in the main graph, so that no branch is split again. */
    if (node->graph->owner || !target_has_rates(m->target) || !takes_tiled_kernel(node) ||
        !has_mask_of_keys(node) || !attends_to_itself(node))
        return false;
    Tradeoff tradeoff = {.whole = layer_cost(m),
                         .overhead = work_cost((Work){.of[UNIT_BRANCH] = 1}),
                         .saving = kernel_saving(KERNEL_UNMASKED_ATTENTION, node_cost(node))};
    return take_form(
        m, (FormChoice){node, IN(input_of(node, MHA_QUERY), mask_of(node)), .tradeoff = &tradeoff});
}

const Rule rule_idle_mask = {
    .name = "idle-mask",
    .summary = "Runs attention without its mask on unpadded or heavily padded batches",
    .stage = STAGE_BRANCHES,
    .starts = {OP_MultiHeadAttention},
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
    FORMS(forms),
};
