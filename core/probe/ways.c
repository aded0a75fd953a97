#include "probe/ways.h"

#include <math.h>

#include "base/text.h"

#define MAX_ADDEND_DISTANCE 6

bool moves_operand(const Node *node, int operand)
{
    if (node->op == OP_Unknown)
        return text_equal(node_type(node), "ConcatFromSequence");
    return op_input(node->op, operand).role == INPUT_DATA &&
           (op_has(node->op, MOVES) || node->op == OP_Cast || node->op == OP_CastLike);
}

bool is_comparison(const Node *node)
{
    return node->op == OP_Equal || node->op == OP_Less || node->op == OP_LessOrEqual ||
           node->op == OP_Greater || node->op == OP_GreaterOrEqual;
}

const Tensor *constant_beside(const Node *node, int operand)
{
    const Value *other = operand > 1 ? NULL : input_of(node, !operand);
    for (int i = 0; i < MAX_DISTANCE && other && other->producer; i++) {
        Op op = other->producer->op;
        bool same = op_has(op, RESHAPES) || op == OP_Expand || op == OP_Cast || op == OP_CastLike;
        other = same ? input_of(other->producer, 0) : NULL;
    }
    return other && other->tensor && other->tensor->count && dtype_is_numeric(other->type)
               ? other->tensor
               : NULL;
}

bool scalar_beside(const Node *node, int operand, double *number)
{
    const Tensor *constant = constant_beside(node, operand);
    if (!constant || constant->count != 1)
        return false;
    *number = (double)tensor_number(constant, 0);
    return true;
}

bool bounds_operand(const Node *node, int operand)
{
    return node->op == OP_Min || node->op == OP_Max || node->op == OP_Abs ||
           node->op == OP_BitwiseAnd ||
           ((node->op == OP_Clip || node->op == OP_Mod) && operand == 0);
}

/* The largest of a list of offsets leaves the fewest rows. */
static bool shift_beside(const Node *node, int operand, double *shift)
{
    const Tensor *constant = constant_beside(node, operand);
    if (!constant || constant->count > MOST_LANDMARKS ||
        (constant->count > 1 && !dtype_is_integer(constant->type)))
        return false;
    *shift = -INFINITY;
    for (uint64_t i = 0; i < constant->count; i++)
        *shift = fmax(*shift, (double)tensor_number(constant, i));
    return true;
}

/* False unless the node's result is still scale * element + offset. */
static bool step_linearly(const Node *node, int operand, Way *way)
{
    double number, factor = 1, shift = 0;
    if ((node->op == OP_Add || node->op == OP_Sub) && shift_beside(node, operand, &number)) {
        factor = node->op == OP_Sub && operand == 1 ? -1 : 1;
        shift = node->op == OP_Sub && operand == 0 ? -number : number;
    } else if (node->op == OP_Mul && scalar_beside(node, operand, &number)) {
        factor = number;
    } else if (node->op == OP_Div && operand == 0 && scalar_beside(node, operand, &number)) {
        factor = number != 0 ? 1 / number : 0;
    } else if (node->op == OP_Neg) {
        factor = -1;
    } else {
        return false;
    }
    way->scale *= factor;
    way->offset = way->offset * factor + shift;
    return isnormal(way->scale) && fabs(way->offset) <= INT32_MAX;
}

bool sums_operand(const Node *node, int operand)
{
    return (node->op == OP_ReduceSum || node->op == OP_CumSum) && operand == 0;
}

/* Whether a comparison decides where the operand is replaced: by a Where, or by a product with 0.
 */
static bool is_filtered(const Node *node, int operand)
{
    const Value *test = NULL;
    if (node->op == OP_Where && operand != WHERE_CONDITION)
        test = input_of(node, WHERE_CONDITION);
    else if (node->op == OP_Mul && operand < 2 && made_by(input_of(node, !operand), OP_Cast))
        test = input_of(node, !operand);
    for (int i = 0; i < MAX_DISTANCE && test && test->producer; i++) {
        const Node *maker = test->producer;
        if (is_comparison(maker))
            return true;
        bool hands_on = moves_operand(maker, 0) || maker->op == OP_Not || maker->op == OP_And;
        test = hands_on ? input_of(maker, 0) : NULL;
    }
    return false;
}

/* The least factor of the inputs whose sum the value is; 0 unless it is such a sum. */
static double least_factor(const Value *value, int distance)
{
    const Node *node = value->producer;
    Way way = {.scale = 1};
    if (!node || distance == MAX_ADDEND_DISTANCE)
        return !node && !value->tensor && dtype_is_integer(value->type);
    if (moves_operand(node, 0))
        return least_factor(input_of(node, 0), distance + 1);
    for (int i = 0; i < MIN(node->n_inputs, 2); i++) {
        if (step_linearly(node, i, &way))
            return fmax(way.scale, 0) * least_factor(input_of(node, i), distance + 1);
    }
    return node->op == OP_Add ? fmin(least_factor(input_of(node, 0), distance + 1),
                                     least_factor(input_of(node, 1), distance + 1))
                              : 0;
}

static Digit digit_after_join(const Node *join, int operand, Way way)
{
    bool is_sum = join->op == OP_Add && (way.form == FORM_PLAIN || way.digit.parts);
    double other = is_sum ? least_factor(input_of(join, !operand), 0) / way.scale : 0;
    Digit digit = way.digit;
    if (!(other > 0))
        return (Digit){0};
    digit.parts = MAX(digit.parts, 1) * (other == 1 ? 2 : 1);
    digit.spare = fmax(digit.spare, 1 - other);
    digit.radix = other > 1 && !(digit.radix > 0 && digit.radix < other) ? other : digit.radix;
    return digit;
}

Way way_through(const FeedInput *feed_input, const Node *user, int operand, Way way)
{
    bool joins = operand < 2 && !constant_beside(user, operand) &&
                 (user->op == OP_Add || user->op == OP_Mul);
    bool computes = (op_has(user->op, ELEMENTWISE | REDUCES) && !is_comparison(user)) ||
                    sums_operand(user, operand);
    bool guards =
        bounds_operand(user, operand) || (!holds_floats(feed_input) && is_filtered(user, operand));
    way.distance++;
    way.is_guarded |= guards;
    if (moves_operand(user, operand) || guards || user->op == OP_Not || user->op == OP_Floor ||
        step_linearly(user, operand, &way))
        return way;
    way.digit =
        joins && !holds_floats(feed_input) ? digit_after_join(user, operand, way) : (Digit){0};
    if (joins && way.form <= FORM_GATED)
        way.form = user->op == OP_Mul ? FORM_GATED : MAX(way.form, FORM_JOINED);
    else if (holds_floats(feed_input) || !computes)
        way.form = FORM_LOST;
    else if (way.form == FORM_COUNTED || (way.form == FORM_PLAIN && sums_operand(user, operand)))
        way.form = FORM_COUNTED;
    else
        way.form = FORM_OTHER;
    return way;
}
