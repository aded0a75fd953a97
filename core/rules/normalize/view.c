/* A chain of Reshapes, Transposes, Squeezes and the like  =>  the shortest chain that does the same
 */
#include "rules/rules.h"

#define MAX_CHAIN 8

/* A Transpose moves data, so it outweighs any number of nodes that do not. */
typedef struct {
    int transposes, nodes;
} Spared;

static Spared saving_of(Spared freed, const View *view)
{
    ViewPlan plan = view_plan(view);
    return (Spared){freed.transposes - plan.transposes, freed.nodes - plan.n_nodes};
}

static bool saves_more(Spared a, Spared b)
{
    return a.transposes != b.transposes ? a.transposes > b.transposes : a.nodes > b.nodes;
}

/* The view that the last `length` nodes of a chain make; the chain is listed from its end. */
static bool compose(const Match *m, Node *const chain[], int length, View *view)
{
    bool composed = view_start(m->model->symbols, input_of(chain[length - 1], 0), view);
    for (int i = length - 1; composed && i >= 0; i--)
        composed = view_apply(view, chain[i]);
    return composed;
}

static bool rewrite(Match *m)
{
    Node *chain[MAX_CHAIN];
    View best = {0};
    Spared freed = {0}, most = {0};
    int length = 0;
    bool exclusive = true; /* nodes that others use too stay, so bypassing them frees nothing */
    for (Node *node = m->root;
         node && is_view_op(node->op) && node->graph == m->root->graph && length < MAX_CHAIN;
         node = input_of(node, 0)->producer) {
        View view;
        exclusive &= node == m->root || node->outputs[0]->n_uses == 1;
        freed.nodes += exclusive;
        freed.transposes += exclusive && node->op == OP_Transpose;
        chain[length++] = node;
        if (!freed.transposes && length == 1)
            continue;
        Spared saving = compose(m, chain, length, &view) ? saving_of(freed, &view) : (Spared){0};
        if (saves_more(saving, most)) {
            best = view;
            most = saving;
        }
    }
    return (most.transposes || most.nodes) && replace(m, result_of(m), emit_view(m, &best));
}

const Rule rule_view = {
    .name = "view",
    .summary = "Merges chains of Reshapes and Transposes",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_Reshape, OP_Transpose, OP_Squeeze, OP_Unsqueeze, OP_Flatten},
    .is_cleanup = true,
    .rewrite = rewrite,
};
