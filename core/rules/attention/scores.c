#include "rules/attention/scores.h"

#define MAX_VISITS 64

static bool is_product(const Node *node)
{
    return (node->op == OP_MatMul || node->op == OP_Einsum) && node->n_inputs == 2;
}

static bool keeps_matrices(const Node *node)
{
    const Value *from = input_of(node, 0), *to = node->outputs[0];
    return sym_equal(dim_of(from, -1), dim_of(to, -1)) &&
           sym_equal(dim_of(from, -2), dim_of(to, -2));
}

static bool casts_floats(const Node *node)
{
    return node->op == OP_Cast && dtype_is_float(input_of(node, 0)->type) &&
           dtype_is_float(node->outputs[0]->type);
}

/* scores - max(scores) along the keys changes no probability. */
static bool is_row_maximum(const Value *value, const Value *scores)
{
    const Node *maximum = made_by(value, OP_ReduceMax);
    unsigned axes;
    return maximum && input_of(maximum, 0) == scores && rank_of(scores) > 0 &&
           rank_of(value) == rank_of(scores) && reduced_axes(maximum, &axes) &&
           axes == 1U << (rank_of(scores) - 1);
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
static bool read_step(Node *node, int input, Step *step)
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
        step->kind = is_row_maximum(other, input_of(node, 0)) ? STEP_SHIFT : STEP_SUBTRACT;
        return !input && other;
    case OP_Mul: step->kind = STEP_SCALE; return scalar_of(other, &step->number);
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
    case OP_Where:
        *step = (Step){STEP_FILL, node, input_of(node, 0), .keeps_if = input == 1};
        return (input == 1 || input == 2) && uniform_of(input_of(node, 3 - input), &step->number);
    default:
        step->kind = STEP_RESHAPE;
        return !input && op_has(node->op, RESHAPES) && keeps_matrices(node);
    }
}

typedef struct {
    Attention *attention;
    const Graph *graph;
    const Node *obstacle;
    int visits;
} Walk;

/* A relative-position term can be a product too, but has a constant side or fewer axes. */
static bool is_scores_product(const Node *node)
{
    return is_product(node) && !input_of(node, 0)->tensor && !input_of(node, 1)->tensor;
}

static Node *walk_back(Walk *walk, const Value *value, int depth)
{
    Node *node = value ? value->producer : NULL;
    if (!node || node->graph != walk->graph || node->op == OP_Unknown ||
        ++walk->visits > MAX_VISITS)
        return NULL;
    if (is_scores_product(node))
        return node;
    bool passed = false;
    for (int input = 0; depth < MAX_SCORE_STEPS && input < node->n_inputs; input++) {
        Step step;
        if (!input_of(node, input) || input_of(node, input)->tensor ||
            !read_step(node, input, &step))
            continue;
        passed = true;
        Node *product = walk_back(walk, input_of(node, input), depth + 1);
        if (product) {
            walk->attention->steps[walk->attention->n_steps++] = step;
            return product;
        }
    }
    if (!passed && !walk->obstacle)
        walk->obstacle = node;
    return NULL;
}

Node *walk_to_scores(const Node *softmax, Attention *attention, const Node **obstacle)
{
    Walk walk = {attention, softmax->graph, NULL, 0};
    Node *product = walk_back(&walk, input_of(softmax, 0), 0);
    *obstacle = walk.obstacle;
    return product;
}

/* The IsNaN of Where(IsNaN(p), 0, p), if `node` is that. */
static Node *nan_test_of(const Node *node, const Value *probabilities)
{
    Number fill;
    Node *test = node->op == OP_Where ? made_by(input_of(node, 0), OP_IsNaN) : NULL;
    bool guards = test && test->graph == node->graph && input_of(test, 0) == probabilities &&
                  input_of(node, 2) == probabilities && uniform_of(input_of(node, 1), &fill) &&
                  fill == 0;
    return guards && same_shape(probabilities, node->outputs[0]) ? test : NULL;
}

/* The MatMul of which the transposed probabilities are the second operand, or NULL. */
static Node *product_after_transpose(const Node *node)
{
    int perm[MAX_RANK], rank = rank_of(input_of(node, 0));
    bool swaps = rank >= 2 && transpose_perm(node, perm) && perm[rank - 1] == rank - 2;
    for (int i = 0; swaps && i < rank - 2; i++)
        swaps = perm[i] == i;
    Node *product = swaps ? sole_user(node->outputs[0]) : NULL;
    return product && product->op == OP_MatMul && input_of(product, 1) == node->outputs[0] ? product
                                                                                           : NULL;
}

static Node *walk_on(Walk *walk, Value **value, int depth)
{
    Attention *attention = walk->attention;
    Value *from = *value;
    FOR_USES (use, from) {
        Node *node = use->user;
        if (node->graph != walk->graph || ++walk->visits > MAX_VISITS)
            continue;
        if (is_product(node) && input_of(node, 0) != input_of(node, 1)) {
            *value = from;
            return node;
        }
        Node *test = nan_test_of(node, from);
        Node *product = node->op == OP_Transpose ? product_after_transpose(node) : NULL;
        bool passes = test || casts_floats(node) ||
                      (op_has(node->op, RESHAPES) && use == node->inputs && keeps_matrices(node));
        if (product) {
            *value = from;
            attention->transposes_weights = true;
        } else if (passes && depth < MAX_SCORE_STEPS / 2) {
            *value = node->outputs[0];
            product = walk_on(walk, value, depth + 1);
        } else if (node->op != OP_IsNaN && node->op != OP_Return) {
            walk->obstacle = node;
        }
        if (!product)
            continue;
        attention->interior[attention->n_interior++] = node;
        if (test)
            attention->interior[attention->n_interior++] = test;
        attention->zeroes_dead_rows |= test != NULL;
        return product;
    }
    return NULL;
}

Node *walk_to_values(Node *softmax, Attention *attention, Value **probabilities,
                     const Node **obstacle)
{
    Walk walk = {attention, softmax->graph, NULL, 0};
    *probabilities = softmax->outputs[0];
    Node *product = walk_on(&walk, probabilities, 0);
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
