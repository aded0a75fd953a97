/* Node order, pruning, the invariant checker and the operator table. */
#include "tests/unit/support.h"

#include <string.h>

/* A Neg in front of `successor`, which reads a new input if `operand` is NULL. */
static Node *negate(Value *operand, Node *successor)
{
    Node *node = node_new(successor->graph, OP_Neg, 1, 1);
    use_set(&node->inputs[0], operand ? operand : value_new(successor->graph, "x"));
    node_add_output(node, 0, NULL);
    node_place(node, successor);
    return node;
}

/* A graph whose one output is the end of a chain of Negs. */
static Graph *chain(Model *model, int length)
{
    Graph *graph = graph_new(model, NULL, 1);
    Value *end = NULL;
    for (int i = 0; i < length; i++)
        end = negate(end, graph->exit)->outputs[0];
    use_set(&graph->exit->inputs[0], end);
    return graph;
}

static void positions_grow_however_nodes_are_inserted(Model *model)
{
    Graph *graph = chain(model, 3);
    Node *middle = graph->first->next, *newest = middle;
    for (int i = 0; i < 20000; i++) {
        Node *const places[] = {graph->first, middle, newest, newest->next, graph->exit};
        newest = negate(NULL, places[i < 5000 ? i / 1000 : random_between(1, 3)]);
    }
    graph_check(graph, "inserting");
    assert_int_equal(model->n_nodes, 20003);
}

static void sorting_orders_a_long_shuffled_chain(Model *model)
{
    enum { LENGTH = 50000 };
    Graph *graph = chain(model, LENGTH);
    Node **nodes = NEW_ARRAY(model->job, Node *, LENGTH), **next = nodes;
    FOR_NODES (node, graph)
        *next++ = node;
    for (int i = 0; i < LENGTH; i++)
        node_place(nodes[random_between(0, LENGTH - 1)], nodes[i]);
    node_place(nodes[LENGTH - 1], graph->first);
    graph_sort(graph);
    graph_check(graph, "sorting");
    next = nodes;
    FOR_NODES (node, graph)
        assert_ptr_equal(node, *next++);
}

static void pruning_removes_only_what_is_unused(Model *model)
{
    Graph *graph = chain(model, 50000);
    use_set(&graph->exit->inputs[0], graph->first->next->outputs[0]);
    graph_prune(graph);
    graph_check(graph, "pruning");
    assert_int_equal(model->n_nodes, 2);
}

static void close_a_cycle(Model *model)
{
    Graph *graph = chain(model, 3);
    use_set(&graph->first->inputs[0], graph->exit->previous->outputs[0]);
    graph_sort(graph);
}

static void sorting_finds_a_cycle(void **state)
{
    (void)state;
    assert_int_equal(run_on_model(close_a_cycle).status, ONNXFUSE_INVALID_MODEL);
}

static const char *const faults[] = {"runs before its input", "is out of order",
                                     "lacks an input",        "reads a removed value",
                                     "miscounts its uses",    "outside its scope",
                                     "has a foreign output",  "missing from a use list"};
static size_t fault;

static void break_an_invariant(Model *model)
{
    Graph *graph = chain(model, 3);
    Node *first = graph->first, *second = first->next, *stray = negate(NULL, graph->exit);
    Value *lost = stray->outputs[0];
    node_prune(stray);
    switch (fault) {
    case 0: node_place(second, first); break;
    case 1: second->position = first->position; break;
    case 2: use_set(&second->inputs[0], NULL); break;
    case 3: use_set(&second->inputs[0], lost); break;
    case 4: first->outputs[0]->n_uses++; break;
    case 5: use_set(&second->inputs[0], value_new(model->graph, "foreign")); break;
    case 6: first->outputs[0]->producer = second; break;
    default: first->inputs[0].value->uses = NULL;
    }
    graph_check(graph, "a test");
}

static void the_checker_names_each_broken_invariant(void **state)
{
    (void)state;
    for (fault = 0; fault < COUNT_OF(faults); fault++) {
        OnnxfuseError error = run_on_model(break_an_invariant);
        assert_int_equal(error.status, ONNXFUSE_INTERNAL_ERROR);
        assert_non_null(strstr(error.detail, faults[fault]));
    }
}

/* The search is binary, so this fails for an entry of ops.def that is out of order. */
static void every_operator_is_found(void **state)
{
    (void)state;
    for (int op = OP_Return + 1; op < OP_COUNT; op++) {
        assert_int_equal(op_find(op_table[op].contrib ? CONTRIB_DOMAIN : "", op_table[op].type),
                         op);
        assert_int_equal(op_find("custom", op_table[op].type), OP_Unknown);
    }
    assert_int_equal(op_find("ai.onnx", "Add"), OP_Add);
    assert_int_equal(op_find(NULL, NULL), OP_Unknown);
    assert_int_equal(op_find("", "output"), OP_Unknown);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(positions_grow_however_nodes_are_inserted),
        MODEL_TEST(sorting_orders_a_long_shuffled_chain),
        MODEL_TEST(pruning_removes_only_what_is_unused),
        cmocka_unit_test(sorting_finds_a_cycle),
        cmocka_unit_test(the_checker_names_each_broken_invariant),
        cmocka_unit_test(every_operator_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
