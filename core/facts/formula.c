#include "facts/formula.h"

#include <math.h>

bool is_arithmetic(Op op)
{
    return op == OP_Add || op == OP_Sub || op == OP_Mul || op == OP_Div || op == OP_Pow ||
           op == OP_Neg;
}

static Formula combined(Formula a, const Formula *b, double weight)
{
    for (int i = 0; i <= MAX_X_POWER; i++) {
        for (int k = 0; k < 2; k++)
            a.of[i][k] += weight * b->of[i][k];
    }
    return a;
}

static bool multiply(Formula a, Formula b, Formula *product)
{
    enum { SLOTS = 2 * (MAX_X_POWER + 1) };
    *product = (Formula){0};
    for (int i = 0; i < SLOTS; i++) {
        for (int k = 0; k < SLOTS; k++) {
            double coefficient = a.of[i / 2][i % 2] * b.of[k / 2][k % 2];
            if (coefficient == 0)
                continue;
            if (i / 2 + k / 2 > MAX_X_POWER || i % 2 + k % 2 > 1)
                return false;
            product->of[i / 2 + k / 2][i % 2 + k % 2] += coefficient;
        }
    }
    return true;
}

static bool apply(const Node *node, const Formula *a, const Formula *b, Formula *result)
{
    Number constant;
    switch (node->op) {
    case OP_Add: *result = combined(*a, b, 1); return true;
    case OP_Sub: *result = combined(*a, b, -1); return true;
    case OP_Neg: *result = combined((Formula){0}, a, -1); return true;
    case OP_Mul: return multiply(*a, *b, result);
    case OP_Div:
        if (!scalar_of(input_of(node, 1), &constant) || constant == 0)
            return false;
        *result = combined((Formula){0}, a, (double)(1 / constant));
        return true;
    default:
        return scalar_of(input_of(node, 1), &constant) && (constant == 2 || constant == 3) &&
               multiply(*a, *a, result) && (constant == 2 || multiply(*result, *a, result));
    }
}

bool formula_read(FormulaReader *reader, const Value *value, Formula *formula)
{
    Number constant;
    Node *node = value->producer;
    *formula = (Formula){0};
    if (value == reader->x || value == reader->t) {
        formula->of[value == reader->x][value == reader->t] = 1;
        return true;
    }
    if (scalar_of(value, &constant)) {
        formula->of[0][0] = (double)constant;
        return isfinite(formula->of[0][0]);
    }
    if (!node || !is_arithmetic(node->op) || reader->n_nodes == MAX_FORMULA_NODES)
        return false;
    reader->nodes[reader->n_nodes++] = node;
    Formula a, b = {0};
    return formula_read(reader, input_of(node, 0), &a) &&
           (node->op == OP_Neg || formula_read(reader, input_of(node, 1), &b)) &&
           apply(node, &a, &b, formula);
}

bool formula_near(const Formula *a, const Formula *b, double tolerance)
{
    for (int i = 0; i <= MAX_X_POWER; i++) {
        for (int k = 0; k < 2; k++) {
            if (!(fabs(a->of[i][k] - b->of[i][k]) <= tolerance * fabs(b->of[i][k])))
                return false;
        }
    }
    return true;
}
