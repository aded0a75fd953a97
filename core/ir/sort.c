/* Topological sorting of a loaded graph. A graph that is in order stays as it is. */
#include "ir/graph.h"

typedef struct {
    Node *node;
    size_t first_need; /* where its producers begin in Sorter.needs */
} Frame;

typedef struct {
    Graph *graph;
    uint64_t open, done; /* visit marks */
    VEC(Frame) stack;
    NodeList needs;
} Sorter;

/* A node needs the producers of its inputs, and of all that its bodies read from its graph. */
static void push_needs(Sorter *sorter, const Node *node)
{
    Job *job = sorter->graph->model->job;
    job_tick(job);
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = node->inputs[i].value;
        if (input && input->producer && input->graph == sorter->graph)
            PUSH(job, &sorter->needs, input->producer);
    }
    for (int i = 0; i < node->n_bodies; i++) {
        for (const Node *inner = node->bodies[i]->first; inner; inner = inner->next)
            push_needs(sorter, inner);
    }
}

static void open_node(Sorter *sorter, Node *node)
{
    Job *job = sorter->graph->model->job;
    if (node->visit == sorter->open)
        job_fail(job, ONNXFUSE_INVALID_MODEL,
                 "the graph has a cycle: the %.60s node '%.200s' depends on its own output",
                 node_type(node), node_label(node));
    if (node->visit == sorter->done)
        return;
    node->visit = sorter->open;
    PUSH(job, &sorter->stack, (Frame){node, sorter->needs.count});
    push_needs(sorter, node);
}

void graph_sort(Graph *graph)
{
    Sorter sorter = {.graph = graph, .open = model_new_visit(graph->model)};
    sorter.done = model_new_visit(graph->model);
    /* Finished nodes move to the end of the list, so the first node is the next to start from. */
    while (graph->first != graph->exit && graph->first->visit != sorter.done) {
        open_node(&sorter, graph->first);
        while (sorter.stack.count) {
            Frame top = sorter.stack.at[sorter.stack.count - 1];
            if (sorter.needs.count > top.first_need) {
                open_node(&sorter, POP(&sorter.needs));
                continue;
            }
            sorter.stack.count--;
            top.node->visit = sorter.done;
            node_place(top.node, graph->exit);
        }
    }
}
