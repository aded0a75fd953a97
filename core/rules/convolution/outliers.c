/* Where a value may hold outliers. */
#include "facts/poles.h"
#include "rules/convolution/spread.h"
#include "weights/survey.h"

#define LARGEST_TAME 255 /* as in a byte */

typedef struct {
    bool is_tame;
} Bound;

static bool has_tame_type(const Value *value)
{
    return dtype_bits(value->type) > 0 && dtype_bits(value->type) <= 8 &&
           !dtype_is_float(value->type);
}

static bool is_tame_constant(const Tensor *tensor)
{
    return tensor->type == DT_FLOAT ? tensor_magnitude(tensor) <= LARGEST_TAME
                                    : !dtype_is_float(tensor->type);
}

bool may_hold_outliers(Job *job, Memo *traced, const Value *value)
{
    if (!value || has_tame_type(value))
        return false;
    if (value->tensor && !MEMO_FIND(traced, Bound, value))
        MEMO(job, traced, Bound, value)->is_tame = is_tame_constant(value->tensor);
    const Bound *bound = MEMO_FIND(traced, Bound, value);
    return !bound || !bound->is_tame;
}

static bool is_tame_limit(const Value *limit)
{
    Number number;
    return limit && scalar_of(limit, &number) && number >= -LARGEST_TAME && number <= LARGEST_TAME;
}

static bool is_square_of(const Value *value, const Value *x)
{
    const Node *product = made_by(value, OP_Mul), *power = made_by(value, OP_Pow);
    Number exponent;
    if (product)
        return input_of(product, 0) == x && input_of(product, 1) == x;
    return power && input_of(power, 0) == x && scalar_of(input_of(power, 1), &exponent) &&
           exponent == 2;
}

/* x / Sqrt(mean(x * x) + epsilon), as in a norm that is spelled out. */
static bool divides_by_own_size(const Node *node)
{
    const Node *root = node->op == OP_Div ? made_by(input_of(node, DIV_DIVISOR), OP_Sqrt) : NULL;
    const Node *sum = root ? made_by(input_of(root, 0), OP_Add) : NULL;
    const Node *mean = sum ? made_by(input_of(sum, 0), OP_ReduceMean) : NULL;
    return mean && !has_pole(node) && attr_int(mean, "keepdims", 1) &&
           is_square_of(input_of(mean, 0), input_of(node, DIV_DIVIDEND));
}

static bool tames(const Node *node)
{
    if (node->op == OP_Clip)
        return is_tame_limit(input_of(node, CLIP_MIN)) && is_tame_limit(input_of(node, CLIP_MAX));
    return op_has(node->op, BOUNDED) || node->op == OP_Shape || node->op == OP_Size ||
           divides_by_own_size(node);
}

static bool passes_outliers(Memo *traced, const Node *node, int input)
{
    const Value *operand = input_of(node, input);
    InputRole role = op_input(node->op, input).role;
    if (!operand || role >= INPUT_PARAMETER || (operand->tensor && role != INPUT_DATA))
        return false;
    /* What is the same at all positions makes none of them stand out, unless a mask picks it. */
    bool may_be_fill = node->op == OP_Where || (node->op == OP_Mul && operand->tensor);
    return !(op_has(node->op, ELEMENTWISE) && !may_be_fill &&
             has_one_position(operand, rank_of(node->outputs[0]))) &&
           may_hold_outliers(node->graph->model->job, traced, operand);
}

static bool gives_outliers(Memo *traced, const Node *node)
{
    if (tames(node))
        return false;
    const Tensor *fill = node->op == OP_ConstantOfShape ? attr_tensor(node, "value") : NULL;
    bool gives = node->op == OP_Unknown || node->n_bodies || has_pole_by_position(node) ||
                 (fill && !is_tame_constant(fill));
    for (int i = 0; !gives && i < node->n_inputs; i++)
        gives = passes_outliers(traced, node, i);
    return gives;
}

void trace_outliers(Memo *traced, const Graph *graph)
{
    Job *job = graph->model->job;
    FOR_NODES (node, graph) {
        job_tick(job);
        for (int i = 0; i < node->n_bodies; i++)
            trace_outliers(traced, node->bodies[i]);
        if (!output_of(node, 0) || gives_outliers(traced, node))
            continue;
        /* A norm's further outputs, such as the sum that it normalizes, have no bound. */
        for (int i = 0; i < (tames(node) ? 1 : node->n_outputs); i++) {
            if (node->outputs[i])
                MEMO(job, traced, Bound, node->outputs[i])->is_tame = true;
        }
    }
}
