#include "rules/precision/fate.h"

#include "rules/precision/weights.h"

typedef unsigned Fate;

static Fate recorded(const Match *m, const Value *value)
{
    const Fate *fate = MEMO_FIND(m->job_memo, Fate, value);
    return fate ? *fate : 0;
}

static bool is_cut_from_constant(const Value *value)
{
    enum { MAX_STEPS = 8 };
    for (int i = 0; i < MAX_STEPS && value->producer && cuts_weights(value->producer); i++)
        value = input_of(value->producer, 0);
    return value->tensor || value->initializer;
}

static bool has_weights(const Node *node)
{
    for (int i = 0; i < MIN(node->n_inputs, 2); i++) {
        if (input_of(node, i) && is_cut_from_constant(input_of(node, i)))
            return true;
    }
    return false;
}

static Fate fate_of_results(const Match *m, const Node *node)
{
    Fate fate = 0;
    for (int i = 0; i < node->n_outputs; i++)
        fate |= node->outputs[i] ? recorded(m, node->outputs[i]) : 0;
    return fate;
}

static bool multiplies(const Node *node)
{
    return (op_has(node->op, HALF_LEADS | ATTENDS) && node->op != OP_EmbedLayerNormalization) ||
           node->op == OP_Einsum;
}

static Fate fate_of_input(const Match *m, const Node *node, int input)
{
    if (node->op == OP_Shape || node->op == OP_Size)
        return 0;
    if (node->op == OP_Return)
        return node->graph->owner ? fate_of_results(m, node->graph->owner) : 0;
    if (multiplies(node))
        return has_weights(node) && !input ? FATE_MULTIPLIED : FATE_MULTIPLIED | FATE_ATTENDED;
    DType type = node->outputs[0] ? node->outputs[0]->type : DT_UNKNOWN;
    bool decides = type && !dtype_is_float(type) && op_has(node->op, ELEMENTWISE);
    return fate_of_results(m, node) |
           (decides || node->op == OP_Sin || node->op == OP_Cos ? FATE_DELICATE : 0);
}

static void trace(Match *m, const Graph *graph)
{
    for (const Node *node = graph->exit; node; node = node->previous) {
        job_tick(m->job);
        for (int i = 0; i < node->n_bodies; i++)
            trace(m, node->bodies[i]);
        for (int i = 0; i < node->n_inputs; i++) {
            const Value *input = input_of(node, i);
            if (input && input->producer && (!input->type || dtype_is_float(input->type)))
                *MEMO(m->job, m->job_memo, Fate, input) |= fate_of_input(m, node, i);
        }
    }
}

unsigned fate_of(Match *m, const Value *value)
{
    typedef bool Traced;
    Traced *traced = MEMO(m->job, m->job_memo, Traced, m->model);
    if (!*traced)
        trace(m, m->model->graph);
    *traced = true;
    return recorded(m, value);
}

typedef struct {
    Op wanted[2];
    bool past_bounds; /* such as a Sigmoid's */
    int visits;
} Lookahead;

static bool passes_on(const Lookahead *look, const Node *node)
{
    bool normalizes = input_with(node, INPUT_GAIN) || input_with(node, INPUT_WEIGHT);
    return op_has(node->op, HALF_FOLLOWS) && dtype_is_float(node->outputs[0]->type) &&
           (!op_has(node->op, BOUNDED) || (look->past_bounds && !normalizes));
}

static bool leads_to(Lookahead *look, const Node *node)
{
    enum { MAX_VISITS = 24 };
    FOR_USES (use, node->outputs[0]) {
        const Node *user = use->user;
        if (user->op == look->wanted[0] || user->op == look->wanted[1])
            return true;
        if (++look->visits > MAX_VISITS)
            return false;
        if (passes_on(look, user) && leads_to(look, user))
            return true;
    }
    return false;
}

bool makes_angles(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Sin, OP_Cos}}, node);
}

bool makes_scores(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Softmax, OP_LogSoftmax}}, node);
}

bool feeds_logarithm(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Log}, .past_bounds = true}, node);
}
