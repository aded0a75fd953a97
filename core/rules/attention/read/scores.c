/* The walks from a Softmax back to the scores' product and on to the values' product. */
#include "rules/attention/read/scores.h"

#include "facts/staircase.h"

#define MAX_VISITS 64
#define MAX_MASK_DEPTH 6

static bool is_product(const Node *node)
{
    return (node->op == OP_MatMul || node->op == OP_Einsum) && node->n_inputs == 2;
}

static bool casts_floats(const Node *node)
{
    return node->op == OP_Cast && dtype_is_float(input_of(node, 0)->type) &&
           dtype_is_float(node->outputs[0]->type);
}

/* Whether `value` is this reduction of `rows`, with its axes kept. */
static bool reduces(const Value *value, Op op, const Value *rows)
{
    const Node *node = made_by(value, op);
    return node && node->graph == rows->graph && input_of(node, 0) == rows && rank_of(rows) > 0 &&
           rank_of(value) == rank_of(rows);
}

static bool is_zero_or_one(Number number)
{
    return number == 0 || number == 1;
}

static bool holds_zeros_and_ones(Memo *known, const Value *value, int depth)
{
    const Node *node = value->producer;
    if (value->type == DT_BOOL)
        return true;
    if (value->tensor) {
        const Staircase *stairs = staircase_of(known, value->tensor);
        return stairs->found && is_zero_or_one(stairs->below) && is_zero_or_one(stairs->above);
    }
    if (!node || depth == MAX_MASK_DEPTH)
        return false;
    if (node->op == OP_Sub)
        return is_scalar(input_of(node, 0), 1) &&
               holds_zeros_and_ones(known, input_of(node, 1), depth + 1);
    bool keeps = is_view_op(node->op) || node->op == OP_Cast || node->op == OP_Expand ||
                 node->op == OP_Slice || node->op == OP_Trilu;
    return keeps && holds_zeros_and_ones(known, input_of(node, 0), depth + 1);
}

/* A Where with a constant, or a product with zeros and ones. */
static bool read_fill(Memo *known, Node *node, int input, Step *step)
{
    if (node->op == OP_Mul) {
        *step = (Step){STEP_FILL, node, input_of(node, !input), .keeps_if = true};
        return holds_zeros_and_ones(known, step->operand, 0);
    }
    *step =
        (Step){STEP_FILL, node, input_of(node, WHERE_CONDITION), .keeps_if = input == WHERE_THEN};
    return node->op == OP_Where && (input == WHERE_THEN || input == WHERE_ELSE) &&
           uniform_of(input_of(node, step->keeps_if ? WHERE_ELSE : WHERE_THEN), &step->number);
}

/* A learned temperature for each head, say, applied straight to a MatMul. */
static bool scales_rows(const Node *node, int input)
{
    const Value *product = input_of(node, input), *factors = input_of(node, !input);
    return (node->op == OP_Mul || (node->op == OP_Div && !input)) && made_by(product, OP_MatMul) &&
           !(factors->tensor && factors->tensor->count == 1) &&
           same_shape(product, node->outputs[0]) &&
           (rank_of(factors) == 0 || static_dim(factors, -1) == 1);
}

/* Reads `node` as a step, supposing that the scores come in through this input. */
static bool read_step(Memo *known, Node *node, int input, Step *step)
{
    Value *other = input < 2 && node->n_inputs == 2 ? input_of(node, !input) : NULL;
    *step = (Step){.node = node, .operand = other};
    if (other && scales_rows(node, input)) {
        step->kind = STEP_ROW_SCALE;
        return true;
    }
    switch (node->op) {
    case OP_Cast: step->kind = STEP_CAST; return casts_floats(node);
    case OP_Add: step->kind = STEP_ADD; return other;
    case OP_Sub:
        /* Subtracting each row's maximum changes no probability. */
        step->kind = reduces(other, OP_ReduceMax, input_of(node, 0)) ? STEP_SHIFT : STEP_SUBTRACT;
        return !input && other;
    case OP_Mul:
        step->kind = STEP_SCALE;
        return other && (scalar_of(other, &step->number) || read_fill(known, node, input, step));
    case OP_Max: step->kind = STEP_CLAMP; return scalar_of(other, &step->number);
    case OP_Clip:
        step->kind = STEP_CLAMP;
        return !input && !input_of(node, 2) && scalar_of(input_of(node, 1), &step->number);
    case OP_Div:
        step->kind = STEP_SCALE;
        if (input || !scalar_of(other, &step->number) || step->number == 0)
            return false;
        step->number = 1 / step->number;
        return true;
    case OP_Where: return read_fill(known, node, input, step);
    default: step->kind = STEP_RESHAPE; return !input && is_view_op(node->op);
    }
}

typedef struct {
    const Graph *graph;
    Memo *known;
    const Node *obstacle;
    int visits, skipped;
} Walk;

/* A relative-position term can be a product too, but has a constant side or fewer axes. */
static bool is_scores_product(const Node *node)
{
    return is_product(node) && !input_of(node, 0)->tensor && !input_of(node, 1)->tensor;
}

static Node *walk_back(Walk *walk, Attention *attention, const Value *value, int depth)
{
    Node *node = value ? value->producer : NULL;
    if (!node || node->graph != walk->graph || node->op == OP_Unknown ||
        ++walk->visits > MAX_VISITS)
        return NULL;
    if (is_scores_product(node))
        return walk->skipped-- ? NULL : node;
    bool passed = false;
    for (int input = 0; depth < MAX_SCORE_STEPS && input < node->n_inputs; input++) {
        Step step;
        if (!input_of(node, input) || input_of(node, input)->tensor ||
            !read_step(walk->known, node, input, &step))
            continue;
        passed = true;
        Node *product = walk_back(walk, attention, input_of(node, input), depth + 1);
        if (product) {
            attention->steps[attention->n_steps++] = step;
            return product;
        }
    }
    if (!passed && !walk->obstacle)
        walk->obstacle = node;
    return NULL;
}

Node *walk_to_scores(const Match *m, const Node *reader, const Value *scores, int skipped,
                     Attention *attention, const Node **obstacle)
{
    Walk walk = {reader->graph, m->memo, .skipped = skipped};
    Node *product = walk_back(&walk, attention, scores, 0);
    *obstacle = walk.obstacle;
    return product;
}

Node *empty_row_test(const Value *divisor)
{
    const Node *where = made_by(divisor, OP_Where);
    Node *test = where ? made_by(input_of(where, WHERE_CONDITION), OP_Greater) : NULL;
    Number instead;
    bool found = test && input_of(test, 0) == input_of(where, WHERE_THEN) &&
                 is_scalar(input_of(test, 1), 0) &&
                 uniform_of(input_of(where, WHERE_ELSE), &instead) && instead > 0;
    return found ? test : NULL;
}

static bool read_division(Node *node, const Value *weights, Step *step)
{
    Value *divisor = input_of(node, 1);
    const Node *test = empty_row_test(divisor);
    *step = (Step){STEP_ROW_SCALE, node, .operand = test ? input_of(test, 0) : divisor};
    return input_of(node, 0) == weights && reduces(step->operand, OP_ReduceSum, weights);
}

static bool read_weight_step(Memo *known, const Use *use, Step *step)
{
    Node *node = use->user;
    int input = (int)(use - node->inputs);
    *step = (Step){.kind = is_view_op(node->op) ? STEP_RESHAPE : STEP_CAST, .node = node};
    if (is_view_op(node->op) || casts_floats(node))
        return !input;
    bool read = node->op == OP_Div ? read_division(node, use->value, step)
                                   : read_fill(known, node, input, step) && step->number == 0;
    return read && same_shape(use->value, node->outputs[0]);
}

/* A guard's test and a row's sum are found from the step that reads them. */
static bool is_bystander(const Node *node)
{
    return node->op == OP_IsNaN || node->op == OP_ReduceSum || node->op == OP_Return;
}

static Node *walk_on(Walk *walk, Weights *weights, Value *value, int depth)
{
    FOR_USES (use, value) {
        Node *node = use->user, *product = NULL;
        if (node->graph != walk->graph || ++walk->visits > MAX_VISITS)
            continue;
        if (is_product(node) && input_of(node, 0) != input_of(node, 1)) {
            weights->value = value;
            weights->n_steps = depth;
            return node;
        }
        if (depth < MAX_WEIGHT_STEPS && read_weight_step(walk->known, use, &weights->steps[depth]))
            product = walk_on(walk, weights, node->outputs[0], depth + 1);
        else if (!is_bystander(node))
            walk->obstacle = node;
        if (product)
            return product;
    }
    return NULL;
}

Node *walk_to_values(const Match *m, Value *from, Weights *weights, const Node **obstacle)
{
    Walk walk = {.graph = from->graph, .known = m->memo};
    Node *product = walk_on(&walk, weights, from, 0);
    *obstacle = walk.obstacle;
    return product;
}

static bool multiplies_activations(const Node *node)
{
    return (is_product(node) || node->op == OP_MatMulInteger) && !input_of(node, 0)->tensor &&
           !input_of(node, 1)->tensor;
}

static bool is_passage(const Node *node)
{
    return op_has(node->op, ELEMENTWISE) || is_view_op(node->op) || node->op == OP_Slice ||
           node->op == OP_Concat || node->op == OP_Dropout || node->op == OP_QuantizeLinear ||
           node->op == OP_DequantizeLinear || node->op == OP_DynamicQuantizeLinear;
}

static bool follows_product(const Node *node, int *visits)
{
    for (int i = 0; i < node->n_inputs && ++*visits < 4 * MAX_VISITS; i++) {
        const Node *before = input_of(node, i) ? input_of(node, i)->producer : NULL;
        if (before && (multiplies_activations(before) ||
                       (is_passage(before) && follows_product(before, visits))))
            return true;
    }
    return false;
}

static bool precedes_product(const Node *node, int *visits)
{
    FOR_USES (use, node->outputs[0]) {
        const Node *after = use->user;
        if (++*visits < MAX_VISITS && (multiplies_activations(after) ||
                                       (is_passage(after) && precedes_product(after, visits))))
            return true;
    }
    return false;
}

bool looks_like_attention(const Node *softmax)
{
    return follows_product(softmax, &(int){0}) || precedes_product(softmax, &(int){0});
}
