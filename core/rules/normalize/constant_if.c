/* If(a known condition, then, else)  =>  the nodes of the branch that runs */
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Graph *branch = taken_branch(m->root);
    if (!branch || branch->inputs.count || branch->opaque.count)
        return false;
    hoist(m, branch);
    for (int i = 0; i < m->root->n_outputs; i++) {
        if (m->root->outputs[i])
            replace(m, m->root->outputs[i], input_of(branch->exit, i));
    }
    return true;
}

const Rule rule_constant_if = {
    .name = "constant-if",
    .summary = "Replaces an If with a known condition by its branch",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_If},
    .is_cleanup = true,
    .rewrite = rewrite,
};
