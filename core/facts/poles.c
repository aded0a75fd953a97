#include "facts/poles.h"

#include <math.h>

#define MAX_VISITS 48
#define LARGEST_EPSILON 1e-2

typedef enum { SIGN_ANY, SIGN_NOT_NEGATIVE, SIGN_POSITIVE } Sign;

/* Large constants are weights, of either sign. */
static Sign sign_of_tensor(const Tensor *tensor)
{
    if (!dtype_is_numeric(tensor->type) || tensor->bytes > SMALL_TENSOR_BYTES)
        return SIGN_ANY;
    Sign sign = SIGN_POSITIVE;
    for (size_t i = 0; i < tensor->count; i++) {
        Number number = tensor_number(tensor, i);
        sign = MIN(sign, number > 0 ? SIGN_POSITIVE : number == 0 ? SIGN_NOT_NEGATIVE : SIGN_ANY);
    }
    return sign;
}

/* A size is a number of things that a run has: where it is 0, there is nothing to divide. */
static Sign sign_of_sizes(const Value *value)
{
    Sign sign = SIGN_POSITIVE;
    for (int i = 0; i < value->n_contents; i++) {
        const Sym *size = content_of(value, i);
        sign = MIN(sign, sym_presumed_nonzero(size) ? SIGN_POSITIVE
                         : sym_at_least(size, 0)    ? SIGN_NOT_NEGATIVE
                                                    : SIGN_ANY);
    }
    return sign;
}

static Sign sign_of(const Value *value, int *visits);

typedef struct {
    Sign lowest, highest;
} Signs;

static Signs signs_of_data(const Node *node, int *visits)
{
    Signs signs = {SIGN_POSITIVE, SIGN_ANY};
    for (int i = 0; i < node->n_inputs; i++) {
        if (!input_of(node, i) || !role_shares_type(op_input(node->op, i).role))
            continue;
        Sign sign = sign_of(input_of(node, i), visits);
        signs = (Signs){MIN(signs.lowest, sign), MAX(signs.highest, sign)};
    }
    return signs;
}

static Sign sign_of_power(const Node *node, int *visits)
{
    Number exponent;
    bool is_even = scalar_of(input_of(node, 1), &exponent) && fmodl(exponent, 2) == 0;
    return MAX(sign_of(input_of(node, 0), visits), is_even ? SIGN_NOT_NEGATIVE : SIGN_ANY);
}

static Sign sign_of_result(const Node *node, int *visits)
{
    Signs signs;
    switch (node->op) {
    case OP_Exp: /* these three round to 0 under a mask */
    case OP_Sigmoid:
    case OP_Softplus:
    case OP_Abs:
    case OP_Relu:
    case OP_ReduceL1:
    case OP_ReduceL2:
    case OP_ReduceSumSquare:
    case OP_Softmax:
    case OP_Sqrt: return MAX(SIGN_NOT_NEGATIVE, sign_of(input_of(node, 0), visits));
    case OP_Pow: return sign_of_power(node, visits);
    case OP_Max: return signs_of_data(node, visits).highest;
    case OP_Clip:
        return attr_float(node, "min", 0) > 0 ? SIGN_POSITIVE
                                              : sign_of(input_of(node, CLIP_MIN), visits);
    case OP_Add:
    case OP_Sum:
        signs = signs_of_data(node, visits);
        return signs.lowest ? signs.highest : SIGN_ANY;
    case OP_Mul:
        return MAX(signs_of_data(node, visits).lowest,
                   input_of(node, 0) == input_of(node, 1) ? SIGN_NOT_NEGATIVE : SIGN_ANY);
    case OP_Cast:
        return MIN(sign_of(input_of(node, 0), visits),
                   dtype_is_float(node->outputs[0]->type) ? SIGN_POSITIVE : SIGN_NOT_NEGATIVE);
    case OP_Pad: return MIN(signs_of_data(node, visits).lowest, SIGN_NOT_NEGATIVE);
    case OP_Div:
    case OP_Min:
    case OP_Reciprocal:
    case OP_ReduceMax:
    case OP_ReduceMean:
    case OP_ReduceSum: return signs_of_data(node, visits).lowest;
    default: return op_has(node->op, MOVES) ? signs_of_data(node, visits).lowest : SIGN_ANY;
    }
}

static Sign sign_of(const Value *value, int *visits)
{
    if (!value || ++*visits > MAX_VISITS)
        return SIGN_ANY;
    if (value->tensor)
        return sign_of_tensor(value->tensor);
    if (value->type == DT_BOOL)
        return SIGN_NOT_NEGATIVE;
    if (value->n_contents)
        return sign_of_sizes(value);
    return value->producer ? sign_of_result(value->producer, visits) : SIGN_ANY;
}

static bool is_epsilon(const Value *value)
{
    Number number;
    return scalar_of(value, &number) && number > 0 && number <= LARGEST_EPSILON;
}

/* x + epsilon is 0 for one x only, and that is not the 0 of padding. */
static bool may_be_zero(const Value *value)
{
    const Node *sum = made_by(value, OP_Add);
    if (value->tensor)
        return value->tensor->count == 1 && is_scalar(value, 0);
    if (sum && (is_epsilon(input_of(sum, 0)) || is_epsilon(input_of(sum, 1))))
        return false;
    return sign_of(value, &(int){0}) != SIGN_POSITIVE;
}

static bool is_below(const Value *value, Sign least)
{
    return !value->tensor && sign_of(value, &(int){0}) < least;
}

static bool power_has_pole(const Node *node)
{
    const Value *base = input_of(node, 0);
    Number exponent;
    if (!scalar_of(input_of(node, 1), &exponent))
        return is_below(base, SIGN_POSITIVE);
    return (exponent < 0 && may_be_zero(base)) ||
           (exponent != floorl(exponent) && is_below(base, SIGN_NOT_NEGATIVE));
}

bool has_pole(const Node *node)
{
    const OpInfo *info = &op_table[node->op];
    const Value *operand = info->domain ? input_of(node, info->required_inputs - 1) : NULL;
    switch (info->domain) {
    case DOMAIN_NONZERO: return may_be_zero(operand);
    case DOMAIN_POSITIVE: return is_below(operand, SIGN_POSITIVE);
    case DOMAIN_NOT_NEGATIVE: return is_below(operand, SIGN_NOT_NEGATIVE);
    case DOMAIN_NARROW: return !operand->tensor;
    case DOMAIN_OF_POWER: return power_has_pole(node);
    case DOMAIN_ALL: break;
    }
    return input_with(node, INPUT_GAIN) && !(attr_float(node, "epsilon", 1) > 0);
}
