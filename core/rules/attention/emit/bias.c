/* Emitting a mask. Each layer emits its own, and equal nodes are shared as they are emitted. */
#include <float.h>
#include <math.h>

#include "rewrite/forms.h"
#include "rules/attention/emit/kernels.h"
#include "target/needs.h"

static Value *scalar(Match *m, const Attention *attention, Number value)
{
    return constant_scalar(m, attention->type, value);
}

/* Whether each key is kept, as [batch, keys]. */
static Value *emit_kept_keys(Match *m, const Attention *attention, const MaskProof *proof,
                             Mask *mask)
{
    const Sym *wanted[] = {attention->batch, attention->operand[KEY].length};
    Value *kept = proof->padding;
    for (int axis = 0; axis < 2; axis++) {
        if (!sym_equal(dim_of(kept, axis), wanted[axis]))
            kept = emit_slice(m, kept, axis, size_of(m, 0), wanted[axis]);
    }
    kept = proof->keeps_only_one ? emit_binary(m, OP_Equal, kept, constant_scalar(m, kept->type, 1))
                                 : emit_cast(m, kept, DT_BOOL);
    /* At -inf a row with no key is NaN, so it is either zeroed below or outside the promise. */
    mask->filter = MAX(proof->filter, attention->type == DT_FLOAT16 ? -65504 : -FLT_MAX);
    if ((attention->zeroes_dead_rows || attention->restores_nan) && isinf(proof->filter))
        mask->live_result =
            emit_reshape(m, emit_row_maxima(m, emit_cast(m, kept, attention->type)),
                         SHAPE(attention->batch, size_of(m, 1), size_of(m, 1), size_of(m, 1)));
    return kept;
}

Value *emit_conformed(Match *m, const Attention *attention, Value *term, const Shape *frame)
{
    Symbols *symbols = m->model->symbols;
    int n_lead = frame->rank - 2, split = n_lead;
    Shape shape = *frame;
    for (int i = 0; i < frame->rank; i++)
        shape.dim[i] =
            frame->rank - i <= rank_of(term) ? dim_of(term, i - frame->rank) : size_of(m, 1);
    while (split >= 0 && !sym_is(shape_span(symbols, frame, split, n_lead), attention->heads))
        split--;
    /* Axes that merge into one must be all broadcast or none. */
    Shape full = shape;
    const int bounds[] = {0, MAX(split, 0), n_lead};
    for (int group = 0; group < 2; group++) {
        int first = bounds[group], end = bounds[group + 1];
        bool merges = split < 0 || end - first > 1;
        for (int i = first;
             merges && i < end && !sym_is(shape_span(symbols, &shape, first, end), 1); i++)
            full.dim[i] = frame->dim[i];
    }
    if (!shape_equal(&full, &shape))
        term = emit_expand(m, term, full);
    const Sym *batch = shape_span(symbols, &full, 0, bounds[1]),
              *heads = shape_span(symbols, &full, bounds[1], n_lead);
    if (split < 0 && !sym_is(heads, 1)) {
        batch = attention->batch;
        heads = size_of(m, attention->heads);
    }
    return emit_reshape(m, term, SHAPE(batch, heads, full.dim[n_lead], full.dim[n_lead + 1]));
}

static Value *apply_step(Match *m, const Attention *attention, const Step *step, Value *bias)
{
    Value *term = NULL;
    if (step->kind == STEP_ADD || step->kind == STEP_SUBTRACT || step->kind == STEP_FILL)
        term = emit_conformed(m, attention, step->operand, &step->frame);
    if (term && step->kind != STEP_FILL)
        term = emit_cast(m, term, attention->type);
    switch (step->kind) {
    case STEP_ADD: return bias ? emit_binary(m, OP_Add, bias, term) : term;
    case STEP_SUBTRACT:
        return bias ? emit_binary(m, OP_Sub, bias, term) : emit(m, OP_Neg, IN(term), NO_ATTRS);
    case STEP_SCALE:
        return bias ? emit_binary(m, OP_Mul, bias, scalar(m, attention, step->number)) : NULL;
    case STEP_CLAMP:
        return bias ? emit_binary(m, OP_Max, bias, scalar(m, attention, step->number)) : NULL;
    case STEP_FILL: {
        Value *kept = bias ? bias : scalar(m, attention, 0),
              *fill = scalar(m, attention, step->number);
        return emit(m, OP_Where, step->keeps_if ? IN(term, kept, fill) : IN(term, fill, kept),
                    NO_ATTRS);
    }
    default: return bias;
    }
}

Value *emit_masks(Match *m, const Attention *attention)
{
    Value *bias = NULL;
    for (int i = 0; i < attention->n_steps; i++)
        bias = apply_step(m, attention, &attention->steps[i], bias);
    return bias;
}

static bool is_masking(const Step *step)
{
    return step->kind == STEP_ADD || step->kind == STEP_SUBTRACT || step->kind == STEP_FILL ||
           step->kind == STEP_CLAMP;
}

/* Subtracting the row's maximum lifts a row that a mask had sunk, so that a later term counts
 * again. */
static bool need_no_shift_between_masks(Match *m, const Attention *attention)
{
    const Node *shift = NULL;
    bool masked = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        if (shift && is_masking(step))
            return decline(m, WHY_INEXACT,
                           "'%.200s' adds to the attention scores between two masks",
                           node_label(shift));
        shift = masked && step->kind == STEP_SHIFT ? step->node : shift;
        masked |= is_masking(step);
    }
    return true;
}

/* The fused kernels can only add to a score. That equals replacing it if the fill absorbs any
 * score. A lone fill that merely excludes its keys differs only in rows with no key left, where the
 * original has equal scores: a query of zeros restores those. `lone_fill` is then its value. */
static bool need_additive(Match *m, const Attention *attention, Number *lone_fill)
{
    Number scale = 1;
    int n_masks = 0;
    for (int i = 0; i < attention->n_steps; i++)
        n_masks += is_masking(&attention->steps[i]);
    for (int i = attention->n_steps - 1; i >= 0; i--) {
        const Step *step = &attention->steps[i];
        scale *= step->kind == STEP_SCALE ? step->number : 1;
        if (is_masking(step) && step->kind != STEP_CLAMP && !need_rank(m, step->operand))
            return false;
        if ((step->kind != STEP_FILL && step->kind != STEP_CLAMP) ||
            absorbs_scores(step->number * scale))
            continue;
        *lone_fill = step->number * scale;
        if (step->kind == STEP_FILL && n_masks == 1 && excludes_key(attention, *lone_fill))
            continue;
        decline(m, WHY_INEXACT,
                "the %s '%.200s' replaces scores by %g, and the fused kernels can only add that to "
                "them",
                node_type(step->node), node_label(step->node), (double)step->number);
        return advise(m, "mask in float32 with its lowest value, or add the mask to the scores");
    }
    return true;
}

/* Softmax begins by subtracting the row's maximum. That gives a NaN where the row is all -inf, and
 * also where it holds +inf or a NaN. OpenVINO's maximum of such a row is the lowest float, which
 * leaves it -inf; the root of that is a NaN too, and that of any other row's maximum is 0. */
static Value *emit_live_rows(Match *m, Value *bias)
{
    Value *shifted = emit_binary(m, OP_Sub, bias, emit_row_maxima(m, bias));
    Value *sums = emit_on_axes(m, OP_ReduceSum, shifted, 1U << 3, INT_ATTR("keepdims", 1));
    sums = emit_binary(m, OP_Add, sums, emit_unary(m, OP_Sqrt, emit_row_maxima(m, shifted)));
    return emit_unary(m, OP_Not, emit_unary(m, OP_IsNaN, sums));
}

/* A huge term after a fill, as (1 - mask) * lowest is for an entry of 2, can cancel it. The
 * original then has no score there, and the fused kernel the one that it added the fill to. */
static void assume_fills_stay(Match *m, const Attention *attention)
{
    bool filled = false;
    for (const Step *step = attention->steps; step < attention->steps + attention->n_steps;
         step++) {
        bool adds = step->kind == STEP_ADD || step->kind == STEP_SUBTRACT;
        if (filled && adds && step->operand->reach != REACH_MODERATE)
            assume(m, "masks only lower the attention scores, as a mask of 0s and 1s does; an "
                      "entry that raises a masked score back up gives different results");
        filled |= step->kind == STEP_FILL && isfinite(step->number);
    }
}

static bool emit_bias(Match *m, const Attention *attention, Mask *mask)
{
    Number lone_fill = 0;
    if (!need_no_shift_between_masks(m, attention) || !need_additive(m, attention, &lone_fill))
        return false;
    assume_fills_stay(m, attention);
    Value *bias = emit_masks(m, attention);
    if (!bias || rank_of(bias) != 4)
        return !bias || need_rank(m, bias);
    if (lone_fill < 0) {
        Value *floor = scalar(m, attention, lone_fill / 2);
        mask->live_query = emit_cast(m, emit_binary(m, OP_Greater, emit_row_maxima(m, bias), floor),
                                     attention->type);
    }
    if (attention->zeroes_dead_rows || attention->restores_nan) {
        Value *live = emit_live_rows(m, bias);
        bias = emit(m, OP_Where, IN(live, bias, scalar(m, attention, 0)), NO_ATTRS);
        mask->live_result = emit_cast(m, live, attention->type);
    }
    mask->bias = bias;
    return true;
}

static bool takes_key_padding(const Match *m, const Attention *attention)
{
    bool crosses = has_groups(attention) ||
                   !sym_equal(attention->operand[QUERY].length, attention->operand[KEY].length);
    return m->target->provider->takes_key_padding && !has_kernel_for_bias(m, attention) &&
           !(crosses && m->target->runtime < SINCE_CROSS_PADDING);
}

static void emit_padding(Match *m, const Attention *attention, const MaskProof *proof, Mask *mask)
{
    Value *kept = emit_kept_keys(m, attention, proof, mask);
    if (takes_key_padding(m, attention)) {
        mask->padding = emit_cast(m, kept, DT_INT32);
        return;
    }
    kept = emit_reshape(m, kept,
                        SHAPE(dim_of(kept, 0), size_of(m, 1), size_of(m, 1), dim_of(kept, 1)));
    mask->bias =
        emit(m, OP_Where, IN(kept, scalar(m, attention, 0), scalar(m, attention, mask->filter)),
             NO_ATTRS);
}

/* Keeps the bias clear of its type's lowest value, without changing what the Softmax gives. */
static Value *lift_extremes(Match *m, const Attention *attention, Value *bias)
{
    const Provider *provider = m->target->provider;
    if (attention->type == DT_FLOAT16)
        return provider->adds_bias_in_half ? emit_binary(m, OP_Sub, bias, emit_row_maxima(m, bias))
                                           : bias;
    if (!provider->bias_overflows)
        return bias;
    /* Halves what is below -2e30, which still absorbs any score and keeps its order. */
    return emit_binary(m, OP_Max, bias,
                       emit_binary(m, OP_Sub,
                                   emit_binary(m, OP_Mul, bias, scalar(m, attention, 0.5)),
                                   scalar(m, attention, 1e30)));
}

/* The kernels broadcast neither of the last two axes, and older releases none at all. */
static Value *widen_bias(Match *m, const Attention *attention, Value *bias)
{
    Shape shape = SHAPE(dim_of(bias, 0), dim_of(bias, 1), attention->operand[QUERY].length,
                        attention->operand[KEY].length);
    if (!m->target->provider->is_standard &&
        bias_need(&shape, attention->batch, attention->heads) > m->target->runtime) {
        shape.dim[0] = attention->batch;
        shape.dim[1] = size_of(m, attention->heads);
    }
    return emit_expand(m, bias, shape);
}

static Value *cast_if_any(Match *m, Value *value, DType type)
{
    return value ? emit_cast(m, value, type) : NULL;
}

static bool emit_mask(Match *m, const Attention *attention, const MaskProof *proof, Mask *mask)
{
    static const char *const names[] = {"none", "causal", "key_padding", "bias"};
    /* Few of the operators that make a mask have bfloat16 kernels. */
    Attention wide = *attention;
    wide.type = attention->type == DT_BFLOAT16 ? DT_FLOAT : attention->type;
    *mask = (Mask){.causal = proof->kind == MASK_CAUSAL};
    note(m, (Note){"mask", names[proof->kind], 0});
    if (proof->kind == MASK_PADDING)
        emit_padding(m, &wide, proof, mask);
    if (proof->kind == MASK_BIAS && !emit_bias(m, &wide, mask))
        return false;
    if (mask->bias)
        mask->bias = widen_bias(m, attention, lift_extremes(m, &wide, mask->bias));
    mask->bias = cast_if_any(m, mask->bias, attention->type);
    mask->live_query = cast_if_any(m, mask->live_query, attention->type);
    if (mask->live_result && attention->restores_nan) /* 0 / 0 */
        mask->live_result = emit_binary(m, OP_Div, mask->live_result, mask->live_result);
    mask->live_result = cast_if_any(m, mask->live_result, attention->type);
    assume_kernel_limits(m, attention, mask);
    return true;
}

Value *emit_row_factors(Match *m, const Attention *attention, Value *merged, Value *live)
{
    if (!live)
        return merged;
    if (static_dim(live, 1) == 1)
        return emit_binary(
            m, OP_Mul, merged,
            emit_reshape(m, live, SHAPE(dim_of(live, 0), dim_of(live, 2), size_of(m, 1))));
    const Sym *heads = size_of(m, attention->heads);
    Shape shape = shape_of(merged);
    Value *split = emit_reshape(
        m, merged, SHAPE(shape.dim[0], shape.dim[1], heads, sym_quotient(shape.dim[2], heads)));
    return emit_reshape(
        m, emit_binary(m, OP_Mul, split, emit_transpose(m, live, 4, (int[]){0, 2, 1, 3})), shape);
}

bool mask_emit(Match *m, const Attention *attention, const MaskProof *proof, Mask *mask)
{
    size_t begun = shared_work_begin(m);
    bool emitted = emit_mask(m, attention, proof, mask);
    shared_work_end(m, begun);
    return emitted;
}
