#include "target/zero_points.h"

#include "base/memo.h"

typedef struct {
    const Graph *home; /* of its first reader */
    int n_copies;
} Original;

typedef Value *Copy;

static void localize(Job *job, Memo *memo, Use *use)
{
    const Value *zeros = use->value;
    const void *key[] = {zeros, use->user->graph};
    Original *original = MEMO(job, memo, Original, zeros);
    if (!original->home)
        original->home = use->user->graph;
    if (original->home == use->user->graph)
        return;
    Copy *copy = MEMO(job, memo, Copy, key);
    if (!*copy) {
        const char *name =
            zeros->name ? job_format(job, "%s.%d", zeros->name, ++original->n_copies) : NULL;
        *copy = CLONE(job, (&(Value){.name = name, .tensor = zeros->tensor}));
    }
    use_set(use, *copy);
}

static void localize_graph(Memo *memo, const Graph *graph)
{
    FOR_NODES (node, graph) {
        const Value *zeros = node->op == OP_MatMulNBits ? input_of(node, NBITS_ZEROS) : NULL;
        job_tick(graph->model->job);
        if (zeros && zeros->tensor)
            localize(graph->model->job, memo, &node->inputs[NBITS_ZEROS]);
        for (int i = 0; i < node->n_bodies; i++)
            localize_graph(memo, node->bodies[i]);
    }
}

void zero_points_localize(Model *model)
{
    if (model->n_nodes_of[OP_MatMulNBits])
        localize_graph(&(Memo){0}, model->graph);
}
