/* Masks that replace a score or a weight, said in the one way that the fused kernels have: a term
 * that absorbs the score, and a factor of 0 for a row with no key left. */
#include <math.h>

#include "facts/arithmetic.h"
#include "rules/attention/read/scores.h"
#include "weights/survey.h"

#define LARGEST_TERM 1000   /* of a stored position term; a larger constant may be a mask */
#define ABSORBING (-1.5e30) /* and yet no kernel makes it infinite */
#define MAX_TERM_VISITS 32
#define MAX_TERM_DEPTH 6

static Number scale_after(const Attention *attention, int step)
{
    Number scale = 1;
    for (int i = step + 1; i < attention->n_steps; i++)
        scale *= attention->steps[i].kind == STEP_SCALE ? attention->steps[i].number : 1;
    return scale;
}

Number scaled_fill(const Attention *attention, int step)
{
    return attention->steps[step].number * scale_after(attention, step);
}

static void take_in(Attention *attention, Node *node)
{
    attention->interior[attention->n_interior++] = node;
}

static bool is_sum(const Step *step)
{
    return step->kind == STEP_ADD || step->kind == STEP_SUBTRACT;
}

/* What elementwise arithmetic on `source` and constants gives where `source` is this number. */
static bool number_where(const Value *value, const Value *source, Number given, int depth,
                         Number *number)
{
    Number operands[MAX_OPERANDS] = {0};
    const Node *node = value ? value->producer : NULL;
    *number = given;
    if (value == source || scalar_of(value, number))
        return true;
    bool known = node && depth && op_has(node->op, ELEMENTWISE) && node->n_inputs <= MAX_OPERANDS;
    for (int i = 0; known && i < node->n_inputs; i++)
        known = number_where(input_of(node, i), source, given, depth - 1, &operands[i]);
    return known && compute_number(node, operands, number);
}

/* scores * b - 10000 * (1 - b), for a b of 0 and 1, is one fill. tf2onnx spells a Where so too. */
static bool adds_to_fill(const Step *fill, const Step *sum, Number *term)
{
    if (fill->kind != STEP_FILL || fill->node->op != OP_Mul || !is_sum(sum))
        return false;
    const Value *source = fill->operand;
    while ((made_by(source, OP_Cast) || made_by(source, OP_Not)) &&
           input_of(source->producer, 0)->type == DT_BOOL)
        source = input_of(source->producer, 0);
    for (int given = 0; given <= 1; given++) {
        Number kept, added;
        if (!number_where(fill->operand, source, given, MAX_TERM_DEPTH, &kept) ||
            !number_where(sum->operand, source, given, MAX_TERM_DEPTH, &added) ||
            (kept != 0 && added != 0))
            return false;
        if (kept == 0)
            *term = sum->kind == STEP_ADD ? added : -added;
    }
    return true;
}

static void join_split_fills(Attention *attention)
{
    Number term = 0;
    for (int i = 1; i < attention->n_steps; i++) {
        Step *step = &attention->steps[i];
        if (!adds_to_fill(step - 1, step, &term))
            continue;
        step[-1].number += term;
        take_in(attention, step->node);
        memmove(step, step + 1, (size_t)(--attention->n_steps - i) * sizeof *step);
    }
}

/* A product of a mask and a huge constant is a mask. */
static bool has_huge_factor(const Node *product)
{
    for (int i = 0; i < product->n_inputs; i++) {
        const Value *factor = input_of(product, i);
        if (factor->tensor && factor->type == DT_FLOAT &&
            !(tensor_magnitude(factor->tensor) <= LARGEST_TERM))
            return true;
    }
    return false;
}

/* Whether a term is part of the score, as relative positions are, and no mask: it is made of the
 * elements of products and of small constants. */
static bool is_score_term(const Value *value, int *visits)
{
    const Node *node = value->producer;
    Number number;
    if (scalar_of(value, &number))
        return fabsl(number) <= LARGEST_TERM;
    if (value->tensor)
        return value->type == DT_FLOAT && tensor_magnitude(value->tensor) <= LARGEST_TERM;
    if (!node || ++*visits > MAX_TERM_VISITS)
        return false;
    if (node->op == OP_MatMul || node->op == OP_Einsum)
        return !has_huge_factor(node);
    if (node->op == OP_Pad && !(fabsf(attr_float(node, "value", 0)) <= LARGEST_TERM))
        return false;
    if ((node->op == OP_Mul || node->op == OP_Div) && scalar_of(input_of(node, 1), &number))
        return (node->op == OP_Mul ? fabsl(number) <= 1 : fabsl(number) >= 1) &&
               is_score_term(input_of(node, 0), visits);
    if (node->op == OP_ConstantOfShape)
        return uniform_of(value, &number) && number == 0;
    bool is_term = op_has(node->op, MOVES) || node->op == OP_Add;
    for (int i = 0; is_term && i < node->n_inputs; i++)
        is_term = !input_of(node, i) || !role_shares_type(op_input(node->op, i).role) ||
                  is_score_term(input_of(node, i), visits);
    return is_term;
}

/* Whether fills are all the masks there are, each excludes its keys, and the scores are complete
 * before the first. */
static bool is_only_filled(const Attention *attention)
{
    Number limit = EXCLUDING_FILL;
    bool filled = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        filled |= step->kind == STEP_FILL;
        if (step->kind == STEP_SHIFT) /* the scores may then be twice as low */
            limit = 2 * EXCLUDING_FILL;
        if (step->kind == STEP_CLAMP ||
            (step->kind == STEP_FILL && !(scaled_fill(attention, i) <= limit)) ||
            (is_sum(step) && (filled || !is_score_term(step->operand, &(int){0}))))
            return false;
    }
    return true;
}

/* The first fill, if all have its value and nothing scales or shifts between them; else -1. */
static int first_of_equal_fills(const Attention *attention)
{
    int first = -1;
    bool changed = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        changed |= first >= 0 && (step->kind == STEP_SHIFT || step->kind == STEP_SCALE);
        if (step->kind != STEP_FILL)
            continue;
        if (first >= 0 && (changed || step->number != attention->steps[first].number))
            return -1;
        first = first < 0 ? i : first;
    }
    return first;
}

static int count_steps(const Attention *attention, StepKind kind)
{
    int count = 0;
    for (int i = 0; i < attention->n_steps; i++)
        count += attention->steps[i].kind == kind;
    return count;
}

static int count_masks(const Attention *attention)
{
    return count_steps(attention, STEP_FILL) + count_steps(attention, STEP_ADD) +
           count_steps(attention, STEP_SUBTRACT);
}

/* Where all fills have one value, a row with no key left has equal scores, whatever that is.
 * Float16 has none that absorbs a score, but a lone fill can do without (see bias.c). */
static void strengthen_fills(Attention *attention)
{
    int first = first_of_equal_fills(attention);
    if (first < 0 || absorbs_scores(scaled_fill(attention, first)))
        return;
    bool half = attention->type == DT_FLOAT16;
    Number scale = scale_after(attention, first), stronger = half ? -65504 : ABSORBING / scale;
    if ((half ? scale != 1 || count_masks(attention) > 1
              : !isfinite(number_round(attention->type, stronger))) ||
        !is_only_filled(attention))
        return;
    for (int i = first; i < attention->n_steps; i++) {
        if (attention->steps[i].kind == STEP_FILL)
            attention->steps[i].number = stronger;
    }
}

/* A fill leaves an element where `source` is nonzero, or else where it is zero. */
typedef struct {
    const Value *source;
    bool keeps_nonzero;
} Condition;

static Condition condition_of(const Step *fill)
{
    Condition condition = {fill->operand, fill->keeps_if};
    for (const Node *node; (node = condition.source->producer);) {
        const Value *first = input_of(node, 0), *second = input_of(node, 1);
        bool casts =
            node->op == OP_Cast && (first->type == DT_BOOL || condition.source->type == DT_BOOL);
        bool negates = node->op == OP_Not || (node->op == OP_Equal && is_scalar(second, 0));
        if (!casts && !negates && node->op != OP_Expand)
            break;
        condition = (Condition){first, condition.keeps_nonzero != negates};
    }
    return condition;
}

static bool fill_same_places(const Step *a, const Step *b)
{
    if (a->kind != STEP_FILL || b->kind != STEP_FILL)
        return false;
    Condition first = condition_of(a), second = condition_of(b);
    return first.source == second.source && first.keeps_nonzero == second.keeps_nonzero &&
           shape_equal(&a->frame, &b->frame) &&
           memcmp(a->axes, b->axes, (size_t)a->frame.rank * sizeof *a->axes) == 0;
}

/* Whether each fill among `steps` has the places of one among `others`. */
static bool fills_are_among(const Step steps[], int count, const Step others[], int n_others)
{
    for (int i = 0; i < count; i++) {
        bool found = steps[i].kind != STEP_FILL;
        for (int k = 0; k < n_others; k++)
            found |= fill_same_places(&steps[i], &others[k]);
        if (!found)
            return false;
    }
    return true;
}

/* What the steps after the Softmax do. */
typedef struct {
    Step zeroings[MAX_WEIGHT_STEPS];
    int n_zeroings;
    const Step *division; /* by each row's sum */
    bool hides_nan;       /* at the end, so that any row with no key left is zeros */
} Aftermath;

static bool is_nan_guard(const Step *fill)
{
    const Node *test = made_by(fill->operand, OP_IsNaN);
    return test && test->graph == fill->node->graph && !fill->keeps_if &&
           input_of(test, 0) == input_of(fill->node, WHERE_ELSE);
}

static bool read_aftermath(Match *m, const Weights *weights, Attention *attention, Aftermath *after)
{
    Node *test = NULL;
    for (const Step *step = weights->steps; step < weights->steps + weights->n_steps; step++) {
        take_in(attention, step->node);
        if (step->kind == STEP_FILL && is_nan_guard(step)) {
            take_in(attention, step->operand->producer);
            after->hides_nan = true;
        } else if (step->kind == STEP_FILL && test && step->operand == test->outputs[0] &&
                   step->keeps_if && step[-1].kind == STEP_ROW_SCALE) {
            after->hides_nan = true;
        } else if (after->division && (step->kind == STEP_FILL || step->kind == STEP_ROW_SCALE)) {
            return decline(m, WHY_STRUCTURE,
                           "'%.200s' changes attention probabilities that were normalized again",
                           node_label(step->node));
        } else if (step->kind == STEP_FILL) {
            after->zeroings[after->n_zeroings++] = *step;
        } else if (step->kind == STEP_ROW_SCALE) {
            after->division = step;
            after->hides_nan = false;
            test = empty_row_test(input_of(step->node, 1));
            take_in(attention, step->operand->producer);
        }
    }
    if (test) {
        take_in(attention, test);
        take_in(attention, input_of(after->division->node, 1)->producer);
    }
    return true;
}

/* A row of -inf has weights of NaN, which a Where replaces and a product with 0 does not. */
static bool may_leave_nan(const Aftermath *after, const Attention *attention)
{
    bool infinite = false, multiplied = false;
    for (int i = 0; i < attention->n_steps; i++)
        infinite |= attention->steps[i].kind == STEP_FILL &&
                    !isfinite(number_round(attention->type, scaled_fill(attention, i)));
    for (int i = 0; i < after->n_zeroings; i++)
        multiplied |= after->zeroings[i].node->op == OP_Mul;
    return infinite && multiplied && !after->hides_nan;
}

/* The zeroed keys were masked before the Softmax too, so only a row with no key left changes. */
static bool zero_masked_keys(Match *m, const Aftermath *after, Attention *attention)
{
    if (!is_only_filled(attention) ||
        !fills_are_among(after->zeroings, after->n_zeroings, attention->steps,
                         attention->n_steps) ||
        !fills_are_among(attention->steps, attention->n_steps, after->zeroings, after->n_zeroings))
        return decline(m, WHY_INEXACT,
                       "'%.200s' zeroes attention probabilities, and not just those of the keys "
                       "that were masked",
                       node_label(after->zeroings[0].node));
    if (may_leave_nan(after, attention)) { /* with one mask, the zeroing then changes nothing */
        attention->zeroes_dead_rows = false;
        return (count_steps(attention, STEP_FILL) == 1 && after->n_zeroings == 1) ||
               decline(m, WHY_INEXACT, "a row whose keys are all masked may be zeros or NaN");
    }
    for (int i = 0; i < attention->n_steps; i++) {
        if (attention->steps[i].kind == STEP_FILL)
            attention->steps[i].number = -INFINITY;
    }
    return true;
}

/* Zeroing some weights and dividing by the sum of the rest is a Softmax over the rest. Another mask
 * must leave nothing to the keys that it masks, even where the rest are among them. */
static bool mask_zeroed_keys(Match *m, const Aftermath *after, Attention *attention)
{
    const Node *division = after->division->node;
    bool exact = after->hides_nan || empty_row_test(input_of(division, 1));
    for (int i = 0; i < attention->n_steps; i++)
        exact &= attention->steps[i].kind != STEP_FILL ||
                 (after->hides_nan && isinf(attention->steps[i].number));
    if (!exact || !is_only_filled(attention) || attention->type != DT_FLOAT ||
        division->outputs[0]->type != DT_FLOAT ||
        attention->n_steps + after->n_zeroings > MAX_SCORE_STEPS)
        return decline(
            m, WHY_INEXACT,
            "'%.200s' normalizes the attention probabilities again, and they may all be 0",
            node_label(division));
    for (int i = 0; i < after->n_zeroings; i++) {
        attention->steps[attention->n_steps] = after->zeroings[i];
        attention->steps[attention->n_steps++].number = -INFINITY;
    }
    attention->masks_after_softmax = after->n_zeroings > 0;
    return true;
}

bool settle_fills(Match *m, const Weights *weights, Attention *attention)
{
    Aftermath after = {0};
    join_split_fills(attention);
    if (!read_aftermath(m, weights, attention, &after))
        return false;
    attention->zeroes_dead_rows = after.hides_nan || after.division || after.n_zeroings;
    if (after.division)
        return mask_zeroed_keys(m, &after, attention);
    if (after.n_zeroings)
        return zero_masked_keys(m, &after, attention);
    strengthen_fills(attention);
    return true;
}
