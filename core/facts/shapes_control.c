/* Shapes in and out of bodies. */
#include "facts/infer.h"

/* Proving that a carried shape lasts takes several passes, which multiply in nested loops. */
#define MAX_PROVEN_LOOP_DEPTH 2
#define FIRST_CARRIED 2 /* after the trip count and the condition */

/* The outputs' shapes, resolved while the body's own lessons still hold. */
static Shape *infer_body(Graph *body)
{
    Model *model = body->model;
    Shape *results = NEW_ARRAY(model->job, Shape, body->exit->n_inputs);
    symbols_enter(model->symbols, body);
    infer_nodes(body);
    for (int i = 0; i < body->exit->n_inputs; i++)
        results[i] = shape_of(input_of(body->exit, i));
    symbols_leave(model->symbols);
    return results;
}

void infer_unknown_bodies(Node *node)
{
    for (int i = 0; i < node->n_bodies; i++)
        infer_body(node->bodies[i]);
}

/* What two shapes have in common. */
static Shape shape_meet(Shape a, const Shape *b)
{
    if (a.rank != b->rank)
        a.rank = UNKNOWN_RANK;
    for (int i = 0; i < a.rank; i++) {
        if (!sym_equal(a.dim[i], b->dim[i]))
            a.dim[i] = NULL;
    }
    return a;
}

Graph *taken_branch(const Node *node)
{
    Ints condition;
    if (!ints_of(input_of(node, 0), &condition) || condition.count != 1)
        return NULL;
    Graph *branch = attr_body(node, condition.at[0] ? "then_branch" : "else_branch");
    return branch && branch->exit->n_inputs == node->n_outputs ? branch : NULL;
}

void infer_if(Node *node)
{
    if (node->n_bodies != 2) {
        infer_unknown_bodies(node);
        return;
    }
    const Graph *taken = taken_branch(node);
    const Node *exits[] = {node->bodies[0]->exit, node->bodies[1]->exit};
    const Shape *results[] = {infer_body(node->bodies[0]), infer_body(node->bodies[1])};
    for (int i = 0; i < MIN(node->n_outputs, MIN(exits[0]->n_inputs, exits[1]->n_inputs)); i++) {
        Shape shape = taken ? results[taken == node->bodies[1]][i]
                            : shape_meet(results[0][i], &results[1][i]);
        set_facts(node->outputs[i], input_of(exits[0], i)->type, shape);
    }
}

static int depth_of(const Graph *graph)
{
    return graph->owner ? 1 + depth_of(graph_parent(graph)) : 0;
}

/* Induction: suppose that each carried value keeps its first shape, and give up the axes where
 * the body disproves it. Nothing may be learned from a supposition. */
static void prove_carried_shapes(Node *node, Shape *kept, int n_carried)
{
    Graph *body = node->bodies[0];
    Symbols *symbols = symbols_of(node);
    bool learning = symbols_learn(symbols, false);
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < n_carried; i++)
            set_facts(body->inputs.at[FIRST_CARRIED + i], input_of(node, FIRST_CARRIED + i)->type,
                      kept[i]);
        const Shape *results = infer_body(body);
        for (int i = 0; i < n_carried; i++) {
            Shape common = shape_meet(kept[i], &results[1 + i]);
            changed |= common.rank != kept[i].rank ||
                       memcmp(common.dim, kept[i].dim, sizeof common.dim) != 0;
            kept[i] = common;
        }
    }
    symbols_learn(symbols, learning);
}

static bool loop_is_well_formed(const Node *node)
{
    const Graph *body = node->bodies[0];
    bool sound = node->n_bodies == 1 && node->n_inputs >= FIRST_CARRIED &&
                 body->inputs.count == (size_t)node->n_inputs &&
                 body->exit->n_inputs >= node->n_inputs - 1;
    for (int i = FIRST_CARRIED; sound && i < node->n_inputs; i++)
        sound = input_of(node, i) != NULL;
    return sound;
}

void infer_loop(Node *node)
{
    if (!loop_is_well_formed(node)) {
        infer_unknown_bodies(node);
        return;
    }
    Graph *body = node->bodies[0];
    int n_carried = node->n_inputs - FIRST_CARRIED;
    bool prove = depth_of(body) <= MAX_PROVEN_LOOP_DEPTH;
    Shape *kept = NEW_ARRAY(body->model->job, Shape, n_carried);
    for (int i = 0; i < n_carried; i++)
        kept[i] = prove ? shape_of(input_of(node, FIRST_CARRIED + i)) : shape_of_rank(UNKNOWN_RANK);
    if (prove)
        prove_carried_shapes(node, kept, n_carried);
    for (int i = 0; i < n_carried; i++) {
        DType type = input_of(node, FIRST_CARRIED + i)->type;
        set_facts(body->inputs.at[FIRST_CARRIED + i], type, kept[i]);
        set_facts(output_of(node, i), type, kept[i]);
    }
    infer_body(body);
}

/* No state, and every input and output along its first axis. */
static bool scan_is_plain(const Node *node)
{
    const Graph *body = node->bodies[0];
    bool plain = node->n_bodies == 1 && node->graph->model->opset >= op_table[OP_Scan].since &&
                 attr_int(node, "num_scan_inputs", 0) == node->n_inputs &&
                 body->inputs.count == (size_t)node->n_inputs &&
                 body->exit->n_inputs == node->n_outputs && !attr_find(node, "scan_input_axes") &&
                 !attr_find(node, "scan_output_axes");
    for (int i = 0; plain && i < node->n_inputs; i++)
        plain = input_of(node, i) != NULL;
    return plain;
}

void describe_slices(Node *scan)
{
    for (int i = 0; i < scan->n_inputs; i++) {
        Shape whole = shape_of(input_of(scan, i)), slice = {0};
        shape_extend(&slice, &whole, 1, whole.rank);
        set_facts(scan->bodies[0]->inputs.at[i], input_of(scan, i)->type, slice);
    }
}

/* Any other size has no meaning outside one step. */
static bool holds_outside(const Node *scan, const Sym *size)
{
    int64_t fixed;
    bool holds = sym_to_int(size, &fixed);
    for (int i = 0; i < scan->n_inputs; i++) {
        for (int axis = 0; axis < rank_of(input_of(scan, i)); axis++)
            holds |= sym_equal(size, dim_of(input_of(scan, i), axis));
    }
    return holds;
}

void infer_scan(Node *node)
{
    if (!scan_is_plain(node)) {
        infer_unknown_bodies(node);
        return;
    }
    describe_slices(node);
    const Shape *slices = infer_body(node->bodies[0]);
    for (int i = 0; i < node->n_outputs; i++) {
        Shape whole = SHAPE(dim_of(input_of(node, 0), 0));
        shape_extend(&whole, &slices[i], 0, slices[i].rank);
        for (int axis = 1; axis < whole.rank; axis++)
            whole.dim[axis] = holds_outside(node, whole.dim[axis]) ? whole.dim[axis] : NULL;
        set_facts(node->outputs[i], input_of(node->bodies[0]->exit, i)->type, whole);
    }
}
