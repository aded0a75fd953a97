/* If(c, layers, nearly the same layers)  =>  the layers, with an If only where they differ
 *
 * A merged decoder has a branch for its first step and one for the later ones. The runtime packs a
 * weight once for each node that reads it, so it would hold every weight twice. */
#include "rewrite/branches.h"
#include "rewrite/forms.h"
#include "rules/generation/alignment.h"
#include "rules/rules.h"

#define MAX_COPIED_OUTPUTS 31

typedef Value *Copy; /* of a value, or of a Pair */

typedef struct {
    Memo *copies;
    const Stretch *fork;
    const Node *nested; /* an If that is being copied */
} Copier;

static bool read_branches(const Node *node, Graph *branches[N_SIDES])
{
    branches[THEN] = attr_body(node, "then_branch");
    branches[ELSE] = attr_body(node, "else_branch");
    bool is_sound = node->op == OP_If && node->n_bodies == N_SIDES;
    for (int side = 0; side < N_SIDES; side++)
        is_sound = is_sound && branches[side] && !branches[side]->inputs.count &&
                   !branches[side]->opaque.count &&
                   branches[side]->exit->n_inputs == node->n_outputs;
    return is_sound;
}

/* An unknown operator may have side effects, and what a random one gives depends on its place. */
static bool can_copy(const Node *node)
{
    Graph *branches[N_SIDES];
    if (!node->n_bodies)
        return node->op != OP_Unknown && !op_has(node->op, MAY_BE_RANDOM) &&
               node->n_outputs <= MAX_COPIED_OUTPUTS;
    bool can = read_branches(node, branches);
    for (int side = 0; can && side < N_SIDES; side++) {
        FOR_NODES (inner, branches[side])
            can = can && can_copy(inner);
    }
    return can;
}

static Value *copy_of(const Copier *copier, Value *value)
{
    const Copy *copy = MEMO_FIND(copier->copies, Copy, value);
    return copy ? *copy : value;
}

static Value *copy_of_pair(const Copier *copier, Pair pair)
{
    const Copy *copy = MEMO_FIND(copier->copies, Copy, pair);
    return copy ? *copy : copy_of(copier, pair.of[THEN]);
}

static void set_copy(Match *m, const Copier *copier, const Value *value, Value *copy)
{
    if (!value)
        return;
    *MEMO(m->job, copier->copies, Copy, value) = copy;
    copy->name = copy->name ? copy->name : value->name;
}

/* A branch returns only values of its own, and each once. */
static Value *as_result(Match *m, Value *value, Value *const results[], int n_results)
{
    bool is_own = value->graph == m->root->graph;
    for (int i = 0; i < n_results; i++)
        is_own &= results[i] != value;
    return is_own ? value : emit_unary(m, OP_Identity, value);
}

static void copy_node(Match *m, const Copier *copier, const Node *node);

static void copy_branch(Match *m, const Copier *copier, int side, Value *results[])
{
    Graph *branches[N_SIDES];
    read_branches(copier->nested, branches);
    FOR_NODES (node, branches[side])
        copy_node(m, copier, node);
    for (int i = 0; i < copier->nested->n_outputs; i++)
        results[i] = as_result(m, copy_of(copier, input_of(branches[side]->exit, i)), results, i);
}

static void copy_then_branch(Match *m, const void *copier, Value *results[])
{
    copy_branch(m, copier, THEN, results);
}

static void copy_else_branch(Match *m, const void *copier, Value *results[])
{
    copy_branch(m, copier, ELSE, results);
}

static void copy_node(Match *m, const Copier *copier, const Node *node)
{
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs), **outputs;
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = copy_of(copier, input_of(node, i));
    if (node->n_bodies) {
        Copier inner = {copier->copies, .nested = node};
        outputs = NEW_ARRAY(m->job, Value *, node->n_outputs);
        emit_if(m, inputs[0],
                (Branches){copy_then_branch, copy_else_branch, &inner, node->n_outputs}, outputs);
    } else {
        outputs = emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS)->outputs;
    }
    for (int i = 0; i < node->n_outputs; i++)
        set_copy(m, copier, node->outputs[i], node->outputs[i] ? outputs[i] : NULL);
}

static void emit_side(Match *m, const Copier *copier, int side, Value *results[])
{
    const Stretch *fork = copier->fork;
    for (size_t i = 0; i < fork->nodes[side].count; i++)
        copy_node(m, copier, fork->nodes[side].at[i]);
    for (int i = 0; i < (int)fork->results.count; i++) {
        Pair pair = fork->results.at[i];
        Value *result = pair.of[side] ? copy_of(copier, pair.of[side])
                                      : constant_scalar(m, pair.of[!side]->type, 0); /* unread */
        results[i] = as_result(m, result, results, i);
    }
}

static void emit_then_side(Match *m, const void *copier, Value *results[])
{
    emit_side(m, copier, THEN, results);
}

static void emit_else_side(Match *m, const void *copier, Value *results[])
{
    emit_side(m, copier, ELSE, results);
}

static void emit_fork(Match *m, Memo *copies, const Stretch *fork)
{
    Copier copier = {copies, fork, NULL};
    Value **results = NEW_ARRAY(m->job, Value *, fork->results.count);
    emit_if(m, input_of(m->root, IF_CONDITION),
            (Branches){emit_then_side, emit_else_side, &copier, (int)fork->results.count}, results);
    fused_as(m, results[0]);
    for (size_t i = 0; i < fork->results.count; i++) {
        Pair pair = fork->results.at[i];
        *MEMO(m->job, copies, Copy, pair) = results[i];
        for (int side = 0; side < N_SIDES; side++) {
            /* One that it only passed on is still read from where it was made. */
            const Value *inner = pair.of[side] ? copy_of(&copier, pair.of[side]) : NULL;
            if (inner && inner->graph && inner->graph->owner == results[i]->producer)
                *MEMO(m->job, copies, Copy, pair.of[side]) = results[i];
        }
    }
}

static void emit_shared(Match *m, Memo *copies, const Stretch *shared)
{
    Copier copier = {copies, NULL, NULL};
    const Node *node = shared->nodes[THEN].at[0], *twin = shared->nodes[ELSE].at[0];
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = copy_of_pair(&copier, (Pair){{input_of(node, i), input_of(twin, i)}});
    const Node *copy = emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS);
    for (int i = 0; i < node->n_outputs; i++) {
        set_copy(m, &copier, node->outputs[i], output_of(copy, i));
        set_copy(m, &copier, twin->outputs[i], output_of(copy, i));
    }
}

/* The other side needs a stand-in of the same type. */
static bool can_export(const Alignment *alignment)
{
    bool can = true;
    for (size_t i = 0; i < alignment->stretches.count; i++) {
        const Stretch *stretch = alignment->stretches.at[i];
        for (size_t k = 0; k < stretch->results.count; k++) {
            Pair pair = stretch->results.at[k];
            DType type = pair.of[pair.of[THEN] ? THEN : ELSE]->type;
            can &= dtype_is_numeric(type) || type == DT_BOOL;
        }
    }
    return can;
}

static bool emit_aligned(Match *m, const void *context)
{
    const Alignment *alignment = context;
    Graph *branches[N_SIDES];
    Memo copies = {0};
    read_branches(m->root, branches);
    for (size_t i = 0; i < alignment->stretches.count; i++) {
        const Stretch *stretch = alignment->stretches.at[i];
        (stretch->is_fork ? emit_fork : emit_shared)(m, &copies, stretch);
    }
    for (int i = 0; i < m->root->n_outputs; i++) {
        Pair pair = {{input_of(branches[THEN]->exit, i), input_of(branches[ELSE]->exit, i)}};
        if (m->root->outputs[i])
            replace(m, m->root->outputs[i], copy_of_pair(&(Copier){&copies, NULL, NULL}, pair));
    }
    return true;
}

static const Form forms[] = {{"aligned", .emit = emit_aligned}};

static bool rewrite(Match *m)
{
    Graph *branches[N_SIDES];
    if (!read_branches(m->root, branches) || !can_copy(m->root))
        return false;
    Alignment alignment = align_branches(m->job, branches);
    if (!alignment.shared_bytes)
        return false;
    if (alignment.is_out_of_order || !can_export(&alignment))
        return decline(m, WHY_STRUCTURE, "the branches make their results in different orders");
    /* A step reads its weights, if nothing else; and the first one read a second copy. */
    Cost reading = work_cost((Work){.of[UNIT_STREAMED_BYTE] = (double)alignment.shared_bytes});
    Cost forks = work_cost((Work){.of[UNIT_BRANCH] = (double)alignment.n_forks});
    Tradeoff tradeoff = {.whole = reading, .overhead = forks, .saving = reading};
    note(m, (Note){"shared_bytes", .number = (int64_t)alignment.shared_bytes});
    return take_form(m, (FormChoice){&alignment, .tradeoff = &tradeoff});
}

static bool suits(const Target *target)
{
    return !target->provider->is_standard && target_has_rates(target);
}

const Rule rule_one_body = {
    .name = "one-body",
    .summary = "Shares the layers of a merged decoder's two branches",
    .stage = STAGE_BODIES,
    .starts = {OP_If},
    .suits = suits,
    .rewrite = rewrite,
    FORMS(forms),
    .gains_unseen = true,
};
