/* Attention(q, k + bias, v)  =>  Attention(q, k, v)
 *
 * The bias adds q . bias to every score of a row, and Softmax takes no notice of that. Only
 * rounding does: in a row with no key left, -1e9 rounds the scores to multiples of 64. */
#include <math.h>

#include "rules/attention/read/attention.h"
#include "rules/bias.h"
#include "rules/rules.h"
#include "weights/survey.h"

#define LARGEST_MILD_TERM 1e5 /* it rounds a score to 0.01 */
#define MAX_VISITS 256

/* Whether adding it leaves a score either intact or gone. */
static bool is_mild_or_absorbing(Number term)
{
    return fabsl(term) <= LARGEST_MILD_TERM || absorbs_scores(-fabsl(term));
}

/* A large one is a table of positions, or a mask that is not searched. */
static bool constant_may_round(const Tensor *tensor)
{
    if (tensor->type == DT_FLOAT && tensor->bytes > SMALL_TENSOR_BYTES)
        return !is_mild_or_absorbing(tensor_magnitude(tensor));
    bool rounds = tensor->bytes > SMALL_TENSOR_BYTES;
    for (size_t i = 0; !rounds && i < tensor->count; i++)
        rounds = !is_mild_or_absorbing(tensor_number(tensor, i));
    return rounds;
}

/* By how much the node magnifies its operands, as far as a constant says. */
static Number factor_of(const Node *node)
{
    Number factor;
    if (node->op == OP_Div && scalar_of(input_of(node, DIV_DIVISOR), &factor) && factor != 0)
        return fabsl(1 / factor);
    for (int i = 0; node->op == OP_Mul && i < node->n_inputs; i++) {
        if (scalar_of(input_of(node, i), &factor))
            return fabsl(factor);
    }
    return 1;
}

/* `scale` is what the term is multiplied by on its way. Integers count only where they are cast. */
static bool may_round_scores(const Value *term, Number scale, int *visits)
{
    if (!term || term->type == DT_BOOL || term->type == DT_FLOAT16)
        return false;
    if (term->tensor)
        return constant_may_round(term->tensor);
    const Node *node = term->producer;
    if (dtype_is_integer(term->type) && !(node && op_has(node->op, ELEMENTWISE | RESHAPES)))
        return false;
    if (!node || node->op == OP_Unknown || node->n_bodies || ++*visits > MAX_VISITS)
        return true;
    scale *= factor_of(node);
    if (op_has(node->op, MULTIPLIES) || absorbs_scores(-scale))
        return false;
    const Tensor *fill = node->op == OP_ConstantOfShape ? attr_tensor(node, "value") : NULL;
    bool rounds = scale > LARGEST_MILD_TERM || (fill && constant_may_round(fill));
    for (int i = 0; !rounds && i < node->n_inputs; i++) {
        const Value *operand = input_of(node, i);
        if (operand && (!dtype_is_integer(operand->type) || op_has(node->op, ELEMENTWISE) ||
                        (!i && op_has(node->op, RESHAPES))))
            rounds = may_round_scores(operand, scale, visits);
    }
    return rounds;
}

static bool masks_may_round_scores(const Node *attention)
{
    return (input_of(attention, MHA_PADDING) &&
            !is_mild_or_absorbing(attr_float(attention, "mask_filter_value", 0))) ||
           may_round_scores(input_of(attention, MHA_SCORE_BIAS), 1, &(int){0});
}

static bool rewrite(Match *m)
{
    Node *attention = m->root;
    Value *keys = input_of(attention, MHA_KEY);
    Biased sum;
    /* A cache keeps its keys as they were. */
    if (!keys || rank_of(keys) != 3 || keys->n_uses > 1 || attention->n_outputs > 1 ||
        input_of(attention, MHA_PAST_KEY) || !split_bias(m, keys, &sum) || !sum.bias->tensor ||
        masks_may_round_scores(attention))
        return false;
    return replace_input(m, attention, MHA_KEY, sum.x);
}

const Rule rule_key_bias = {
    .name = "key-bias",
    .summary = "Removes attention's key bias, which Softmax cancels",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_MultiHeadAttention},
    .is_cleanup = true,
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
};
