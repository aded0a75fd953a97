/* Finding a node that computes the same as another.
 *
 * Twins share every input, so the shortest use list among a node's inputs is the quickest place to
 * look. Only nodes whose inputs are all widely used go through the hash table. The two ranges
 * overlap, so that a use more or less does not hide one twin from the other. */
#include "rewrite/staging.h"

#define SCANNED_UP_TO 12
#define HASHED_FROM 6

static bool swaps(const Node *node)
{
    return op_has(node->op, COMMUTES) && node->n_inputs == 2;
}

static uint64_t node_hash(const Node *node)
{
    uint64_t hash = (uintptr_t)node->graph + node->op;
    for (int i = 0; i < node->n_inputs; i++) {
        uintptr_t input = (uintptr_t)input_of(node, i);
        hash = swaps(node) ? hash + hash_bytes(0, &input, sizeof input)
                           : hash_bytes(hash, &input, sizeof input);
    }
    return attrs_hash(node, hash);
}

static bool equivalent(const Node *a, const Node *b)
{
    if (a->removed || a->op != b->op || a->graph != b->graph || a->n_inputs != b->n_inputs ||
        a->n_outputs != b->n_outputs)
        return false;
    bool crossed = swaps(a) && input_of(a, 0) != input_of(b, 0);
    for (int i = 0; i < a->n_inputs; i++) {
        if (input_of(a, i) != input_of(b, crossed ? 1 - i : i))
            return false;
    }
    for (int i = 0; i < a->n_outputs; i++) {
        if (!a->outputs[i] != !b->outputs[i])
            return false;
    }
    return attrs_equal(a, b);
}

static void **twin_slot(Staging *staging, const Node *node)
{
    uint64_t hash = node_hash(node);
    return map_slot(node->graph->model->job, &staging->twins, &hash, sizeof hash);
}

static const Value *least_used_input(const Node *node)
{
    const Value *least = NULL;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && (!least || input->n_uses < least->n_uses))
            least = input;
    }
    return least;
}

static Node *earliest_among_users(const Value *input, const Node *node)
{
    Node *earliest = NULL;
    FOR_USES (use, input) {
        Node *user = use->user;
        if (user != node && (!earliest || user->position < earliest->position) &&
            equivalent(user, node))
            earliest = user;
    }
    return earliest;
}

Node *find_twin(Staging *staging, Node *node)
{
    const Value *input = least_used_input(node);
    if (!input || op_has(node->op, MAY_BE_RANDOM) || node->n_bodies || node->op == OP_Return)
        return NULL;
    Node *twin = input->n_uses <= SCANNED_UP_TO ? earliest_among_users(input, node) : NULL;
    if (input->n_uses < HASHED_FROM)
        return twin;
    void **slot = twin_slot(staging, node);
    if (!twin && *slot && *slot != node && equivalent(*slot, node))
        twin = *slot;
    /* A draft is in no list yet, and gives way to any twin. */
    *slot = twin && (!node->next || twin->position < node->position) ? twin : node;
    return twin;
}
