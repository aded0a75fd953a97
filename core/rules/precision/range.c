#include "rules/precision/range.h"

#include "rules/precision/estimate.h"
#include "rules/precision/raw.h"
#include "weights/survey.h"

#define SMALLEST_NORMAL_HALF 0x1p-14F
#define LEAST_DIVISOR 0x1p-17F /* float16 still has 7 bits for it */

float magnitude_of(Match *m, const Tensor *tensor)
{
    typedef float Magnitude;
    const Magnitude *known = MEMO_FIND(m->job_memo, Magnitude, tensor);
    if (known)
        return *known;
    return *MEMO(m->job, m->job_memo, Magnitude, tensor) = tensor_magnitude(tensor);
}

/* A tiny vector is left to range_needs_digits. */
static Range range_of_constant(Match *m, const Tensor *tensor)
{
    if (tensor->type != DT_FLOAT)
        return RANGE_FITS;
    float magnitude = magnitude_of(m, tensor);
    if (!(magnitude < HUGE_FROM))
        return RANGE_HUGE;
    bool is_vector = tensor->rank == 1 && tensor->count > 1;
    return magnitude > 0 && magnitude < SMALLEST_NORMAL_HALF && !is_vector ? RANGE_WIDE
                                                                           : RANGE_FITS;
}

static Range recorded(const Match *m, const Node *node)
{
    const Range *range = MEMO_FIND(m->job_memo, Range, node);
    return range ? *range : RANGE_FITS;
}

static Range wider(Range a, Range b)
{
    return a > b ? a : b;
}

/* A fused norm may give the sum that it normalizes as a further result. */
static bool is_reset(const Value *value)
{
    const Node *node = value->producer;
    return node && op_has(node->op, BOUNDED) && node->outputs[0] == value;
}

/* A body's inputs are as wide as any of its owner's, and its owner's results as any of its own. */
Range range_of(Match *m, const Value *value)
{
    if (!value || (value->type && value->type != DT_FLOAT))
        return RANGE_FITS;
    if (value->tensor)
        return range_of_constant(m, value->tensor);
    if (is_reset(value))
        return RANGE_FITS;
    const Node *source = value->producer ? value->producer : value->graph->owner;
    Range range = recorded(m, source);
    for (int i = 0; value->producer && i < source->n_bodies; i++)
        range = wider(range, recorded(m, source->bodies[i]->exit));
    return range;
}

bool range_grows(const Node *node)
{
    const Value *input = input_of(node, 0);
    if (node->op == OP_Cast)
        return input->type != DT_FLOAT && input->type != DT_FLOAT16 && dtype_bits(input->type) > 8;
    if (node->op == OP_ScatterElements || node->op == OP_ScatterND)
        return !attr_is(node, "reduction", "none", "none");
    return op_has(node->op, GROWS) || (node->op == OP_Mul && input == input_of(node, 1));
}

bool range_is_outgrown(Match *m, Value *value)
{
    return estimate_of(m, value).peak > LARGEST_HALF;
}

bool range_needs_digits(Match *m, const Node *node, int index)
{
    const Tensor *tensor = input_of(node, index) ? input_of(node, index)->tensor : NULL;
    if (!tensor || tensor->type != DT_FLOAT || !tensor->count)
        return false;
    if (node->op == OP_BatchNormalization && index == BATCH_NORM_VARIANCE)
        return tensor_least_magnitude(tensor) + attr_float(node, "epsilon", 1e-5F) < LEAST_DIVISOR;
    if (node->op == OP_Div && index == DIV_DIVISOR)
        return tensor_least_magnitude(tensor) < LEAST_DIVISOR;
    bool multiplies = node->op == OP_Mul || op_input(node->op, index).role == INPUT_GAIN ||
                      (node->op == OP_BatchNormalization && index == BATCH_NORM_GAMMA);
    return multiplies && magnitude_of(m, tensor) > 0 && magnitude_of(m, tensor) < LEAST_DIVISOR;
}

/* A large constant that is added to a raw input is there to cancel its mean. */
static bool centres_raw_input(Match *m, const Node *node)
{
    if (node->op != OP_Add && node->op != OP_Sub)
        return false;
    const Value *mean = input_of(node, !input_of(node, 0)->tensor);
    return mean->tensor && range_of(m, other_input(node, mean)) != RANGE_HUGE &&
           rawness_of_operands(m, node);
}

static Range range_of_results(Match *m, const Node *node)
{
    const Tensor *fill = node->op == OP_ConstantOfShape ? attr_tensor(node, "value") : NULL;
    if (fill)
        return range_of_constant(m, fill);
    bool grows = range_grows(node) || range_is_outgrown(m, output_of(node, 0));
    Range range = grows ? RANGE_WIDE : RANGE_FITS;
    for (int i = 0; i < node->n_inputs; i++) {
        Range input = range_of(m, input_of(node, i));
        InputRole role = op_input(node->op, i).role;
        bool only_limits = input == RANGE_HUGE && (role == INPUT_LIMIT || role == INPUT_SCORE_BIAS);
        range = wider(range, only_limits ? RANGE_WIDE : input);
        range = wider(range, range_needs_digits(m, node, i) ? RANGE_WIDE : RANGE_FITS);
    }
    if (range == RANGE_HUGE && (op_has(node->op, LOGARITHM) || centres_raw_input(m, node)))
        return RANGE_WIDE;
    return range;
}

void range_visit(Match *m, const Node *node, bool is_kept)
{
    Range range = wider(range_of_results(m, node), is_kept ? RANGE_WIDE : RANGE_FITS);
    *MEMO(m->job, m->job_memo, Range, node) = range;
}
