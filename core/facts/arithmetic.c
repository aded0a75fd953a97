#include "facts/arithmetic.h"

#include <math.h>

static Number modulo(const Node *node, Number a, Number b)
{
    Number rest = fmodl(a, b);
    bool follows_divisor = !attr_int(node, "fmod", 0);
    return follows_divisor && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static Number exact_result(const Node *node, Number a, Number b, Number c)
{
    DType type = node->outputs[0]->type;
    bool integer = dtype_is_integer(type);
    switch (node->op) {
    case OP_Add: return a + b;
    case OP_Sub: return a - b;
    case OP_Mul: return a * b;
    case OP_Div: return integer ? (a - fmodl(a, b)) / b : a / b;
    case OP_Mod: return modulo(node, a, b);
    case OP_Pow: return powl(a, b);
    case OP_Min: return MIN(a, b);
    case OP_Max: return MAX(a, b);
    case OP_Neg: return -a;
    case OP_Abs: return fabsl(a);
    case OP_Sqrt: return sqrtl(a);
    case OP_Reciprocal: return 1 / a;
    case OP_Floor: return floorl(a);
    case OP_Ceil: return ceill(a);
    case OP_Cast: return integer ? truncl(a) : a;
    case OP_Where: return a != 0 ? b : c;
    case OP_Not: return a == 0;
    case OP_And: return a != 0 && b != 0;
    case OP_Or: return a != 0 || b != 0;
    case OP_Xor: return (a != 0) != (b != 0);
    case OP_Equal: return a == b;
    case OP_Less: return a < b;
    case OP_LessOrEqual: return a <= b;
    case OP_Greater: return a > b;
    case OP_GreaterOrEqual: return a >= b;
    default: return NAN;
    }
}

static int operands_of(Op op)
{
    return op == OP_Min || op == OP_Max ? 2 : op_table[op].required_inputs;
}

bool compute_number(const Node *node, const Number operands[MAX_OPERANDS], Number *result)
{
    DType type = node->outputs[0]->type;
    bool finite = true;
    if (node->n_inputs != operands_of(node->op) || node->n_inputs > MAX_OPERANDS ||
        !dtype_is_numeric(type))
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        if (isnan(operands[i]))
            return false;
        finite &= isfinite(operands[i]) != 0;
    }
    Number exact = exact_result(node, operands[0], operands[1], operands[2]);
    if (isnan(exact) || (dtype_is_integer(type) && !dtype_holds(type, exact)))
        return false;
    *result = number_round(type, exact);
    return isfinite(*result) || !finite;
}

/* a <= b as 1 or 0. */
static const Sym *decide_no_larger(const Sym *a, const Sym *b)
{
    if (sym_no_larger(a, b))
        return sym_int(a->symbols, 1);
    return sym_no_larger(sym_plus(b, 1), a) ? sym_int(a->symbols, 0) : NULL;
}

static const Sym *decide_equal(const Sym *a, const Sym *b)
{
    if (sym_equal(a, b))
        return sym_int(a->symbols, 1);
    bool apart = sym_no_larger(sym_plus(a, 1), b) || sym_no_larger(sym_plus(b, 1), a);
    return apart ? sym_int(a->symbols, 0) : NULL;
}

static const Sym *negation(const Sym *truth)
{
    return sym_plus(sym_times(truth, -1), 1);
}

/* Div rounds toward zero, which is floor for what is not negative. */
static const Sym *divide(const Sym *a, const Sym *b)
{
    int64_t divisor;
    const Sym *exact = sym_quotient(a, b);
    if (exact)
        return exact;
    return sym_at_least(a, 0) && sym_to_int(b, &divisor) ? sym_floor_div(a, divisor) : NULL;
}

static const Sym *cast(const Node *node, const Sym *a)
{
    DType type = node->outputs[0]->type;
    int64_t known;
    if (!a)
        return NULL;
    if (type == DT_BOOL)
        return negation(decide_equal(a, sym_int(a->symbols, 0)));
    if (sym_to_int(a, &known))
        return dtype_holds(type, known) ? a : NULL;
    return type == DT_INT64 || type == DT_INT32 ? a : NULL; /* sizes fit either */
}

static const Sym *choose(const Sym *condition, const Sym *yes, const Sym *no)
{
    if (sym_is(condition, 0))
        return no;
    return sym_is(condition, 1) || sym_equal(yes, no) ? yes : NULL;
}

const Sym *compute_sym(const Node *node, const Sym *const operands[MAX_OPERANDS])
{
    const Sym *a = operands[0], *b = operands[1];
    if (node->n_inputs != operands_of(node->op))
        return NULL;
    switch (node->op) {
    case OP_Add: return sym_add(a, b);
    case OP_Sub: return sym_sub(a, b);
    case OP_Mul: return sym_mul(a, b);
    case OP_Div: return divide(a, b);
    case OP_Mod:
        return sym_at_least(a, 0) && sym_at_least(b, 1) ? sym_sub(a, sym_mul(divide(a, b), b))
                                                        : NULL;
    case OP_Min: return sym_min(a, b);
    case OP_Max: return sym_max(a, b);
    case OP_Neg: return sym_times(a, -1);
    case OP_Abs: return sym_at_least(a, 0) ? a : sym_at_most(a, 0) ? sym_times(a, -1) : NULL;
    case OP_Cast: return cast(node, a);
    case OP_Where: return choose(a, b, operands[2]);
    case OP_Not: return negation(a);
    case OP_And: return sym_is(b, 0) ? b : choose(a, b, a);
    case OP_Or: return sym_is(b, 1) ? b : choose(a, a, b);
    case OP_Equal: return decide_equal(a, b);
    case OP_Less: return decide_no_larger(sym_plus(a, 1), b);
    case OP_LessOrEqual: return decide_no_larger(a, b);
    case OP_Greater: return decide_no_larger(sym_plus(b, 1), a);
    case OP_GreaterOrEqual: return decide_no_larger(b, a);
    default: return NULL;
    }
}
