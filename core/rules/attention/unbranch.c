/* If(..., MultiHeadAttention(q, k, v, mask), ...)  =>  that attention
 *
 * The proof is that `idle-mask` would make the very same If of it. */
#include "rewrite/driver.h"
#include "rules/attention/idle_mask.h"

static const Node *last_of(const Node *choice, const char *side)
{
    const Graph *branch = choice->n_outputs == 1 ? attr_body(choice, side) : NULL;
    const Value *result = branch && branch->exit->n_inputs == 1 ? input_of(branch->exit, 0) : NULL;
    return result ? result->producer : NULL;
}

/* NULL unless it has all of its operands from outside the If. */
static const Node *masked_attention_in(const Node *choice)
{
    const Node *node = last_of(choice, "then_branch");
    if (node && node->op == OP_If)
        node = last_of(node, "else_branch");
    if (!node || node->op != OP_MultiHeadAttention || node->n_outputs != 1)
        return NULL;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *operand = input_of(node, i);
        if (operand && !operand->tensor && operand->graph != choice->graph)
            return NULL;
    }
    return node;
}

static bool same_value(const Value *made, const Value *found);

static bool same_inputs(const Node *made, const Node *found)
{
    for (int i = 0; i < MAX(made->n_inputs, found->n_inputs); i++) {
        if (!same_value(input_of(made, i), input_of(found, i)))
            return false;
    }
    return true;
}

/* `made` is an If or a Scan, whose only other attribute is a number. */
static bool same_bodies(const Node *made, const Node *found)
{
    static const char *const names[] = {"then_branch", "else_branch", "body"};
    bool same = made->n_attributes == found->n_attributes &&
                attr_int(made, "num_scan_inputs", 0) == attr_int(found, "num_scan_inputs", 0);
    for (size_t i = 0; same && i < COUNT_OF(names); i++) {
        const Graph *one = attr_body(made, names[i]), *other = attr_body(found, names[i]);
        same = one && other ? same_inputs(one->exit, other->exit) : one == other;
    }
    return same;
}

/* -1 unless the value is an input of a body. */
static int place_in_body(const Value *value)
{
    for (size_t i = 0; !value->tensor && value->graph->owner && i < value->graph->inputs.count;
         i++) {
        if (value->graph->inputs.at[i] == value)
            return (int)i;
    }
    return -1;
}

/* A node of the main graph is reused where an equal one is emitted, so only bodies are compared. */
static bool same_value(const Value *made, const Value *found)
{
    if (made == found || !made || !found)
        return made == found;
    if (made->tensor || found->tensor || !made->graph->owner)
        return false;
    const Node *one = made->producer, *other = found->producer;
    if (!one || !other)
        return place_in_body(made) >= 0 && place_in_body(made) == place_in_body(found);
    return one->op == other->op && other->n_outputs == 1 && same_inputs(one, other) &&
           (one->n_bodies ? same_bodies(one, other) : attrs_equal(one, other));
}

static bool rewrite(Match *m)
{
    const Node *inner = m->root->graph->owner ? NULL : masked_attention_in(m->root);
    if (!inner || !can_branch_on_mask(inner))
        return false;
    Value *attention = emit_shortened(m, inner, MHA_PAST_KEY);
    const Node *again = emit_mask_branches(m, attention->producer, m->attempt)->producer;
    return same_inputs(again, m->root) && same_bodies(again, m->root) &&
           replace(m, result_of(m), attention);
}

static const Rule rule_unbranch = {
    .name = "unbranch",
    .starts = {OP_If},
    .fallbacks = 1,
    .is_cleanup = true,
    .rewrite = rewrite,
};

void unbranch_attention(Model *model, const Target *target)
{
    if (model->n_nodes_of[OP_If] && model->n_nodes_of[OP_MultiHeadAttention])
        rewrite_model(model, &(RuleSet){(const Rule *[]){&rule_unbranch}, 1, .target = target});
}
