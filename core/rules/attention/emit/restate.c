/* Staging what makes a recognized site the plain one that the proofs and the forms read. */
#include "rules/attention/emit/emit.h"
#include "rules/attention/read/scores.h"
#include "rules/bias.h"

/* The value with an axis of 1 at each place that `added` has a bit for. */
static Value *with_unit_axes(Match *m, Value *value, unsigned added)
{
    return added ? emit_on_axes(m, OP_Unsqueeze, value, added, (Attr){0}) : value;
}

static bool turn_upright(Match *m, Step *step)
{
    if (step->kind == STEP_FILL)
        step->operand = emit_cast(m, step->operand, DT_BOOL);
    bool reads = step->kind == STEP_FILL || step->kind == STEP_ADD || step->kind == STEP_SUBTRACT;
    if (!reads || is_upright(step))
        return true;
    if (!need_rank(m, step->operand))
        return false;
    int missing = MAX(step->frame.rank - rank_of(step->operand), 0);
    step->operand = emit_transpose(m, with_unit_axes(m, step->operand, (1U << missing) - 1),
                                   step->frame.rank, step->axes);
    return true;
}

/* The axes that an Einsum left out go in front, and the operand's order takes them from there. */
static void add_lacking_axes(Match *m, Operand *operand)
{
    int missing = __builtin_popcount(operand->lacks), own[MAX_RANK];
    memcpy(own, operand->perm, sizeof own);
    for (int i = 0, added = 0; missing && i < operand->lead.rank + 2; i++)
        operand->perm[i] = operand->lacks >> i & 1 ? added++ : missing + own[i - added];
    operand->value = with_unit_axes(m, operand->value, (1U << missing) - 1);
    operand->lacks = 0;
}

Operand operand_of_merged(Match *m, const Attention *attention, Value *merged, int64_t size)
{
    const Sym *heads = size_of(m, attention->heads), *length = dim_of(merged, 1);
    return (Operand){
        .value = emit_reshape(m, merged, SHAPE(attention->batch, length, heads, size_of(m, size))),
        .perm = {0, 2, 1, 3},
        .lead = SHAPE(attention->batch, heads),
        .length = length,
        .size = size};
}

/* The operand as [its own batch, length, heads * size], if it lacks nothing but the site's batch.
 */
static bool find_unbatched(const Match *m, const Attention *attention, int which, View *merged)
{
    Attention own = *attention;
    Operand *operand = &own.operand[which];
    Provenance origin;
    if (!operand_is_broadcast(operand) || operand->lead.rank != 2 || rank_of(operand->value) != 4 ||
        !sym_equal(operand->lead.dim[0], attention->batch))
        return false;
    own.batch = operand->lead.dim[0] = dim_of(operand->value, operand->perm[0]);
    Trail trail = trail_of(&own, operand, false);
    if (operand_is_broadcast(operand) || !trail_origin(m, &trail, LAYOUT_MERGED, &origin))
        return false;
    *merged = origin.view;
    return view_in_order(merged) && !sym_is(own.batch, 1) &&
           trail_is_private(&trail, 0, origin.depth);
}

static Value *emit_batched(Match *m, const Attention *attention, Value *rows)
{
    return emit_expand(m, rows, SHAPE(attention->batch, dim_of(rows, 1), dim_of(rows, 2)));
}

/* Q, K and V share one Expand if it comes before their projections. */
static Value *emit_batched_projection(Match *m, const Attention *attention, const View *merged)
{
    Biased sum = {.x = merged->source};
    bool biased = split_bias(m, merged->source, &sum);
    const Node *product = made_by(sum.x, OP_MatMul);
    if (!product || sum.x->n_uses != 1 || rank_of(input_of(product, 1)) != 2 ||
        !shape_equal(&sum.x->shape, &merged->shape))
        return emit_batched(m, attention, emit_view(m, merged));
    Value *x = emit_batched(m, attention, input_of(product, 0));
    Value *y = emit(m, OP_MatMul, IN(x, input_of(product, 1)), NO_ATTRS);
    return biased ? emit(m, OP_Add, IN(y, sum.bias), NO_ATTRS) : y;
}

/* tf2onnx names each input's batch apart, so the mask's may be the larger one. It hardly ever is,
 * which makes it worth expanding where that copies least. */
static void widen_to_mask(Match *m, Attention *attention)
{
    View merged[N_OPERANDS];
    for (int i = 0; i < N_OPERANDS; i++) {
        if (row_scale_of(attention) || !find_unbatched(m, attention, i, &merged[i]))
            return;
    }
    for (int i = 0; i < N_OPERANDS; i++)
        attention->operand[i] =
            operand_of_merged(m, attention, emit_batched_projection(m, attention, &merged[i]),
                              attention->operand[i].size);
}

bool attention_restate(Match *m, Attention *attention)
{
    if (attention->masks_after_softmax)
        assume(m, "no masked key's score is more than 80 above all unmasked ones in its row, where "
                  "the original's Softmax underflows");
    for (int i = 0; i < N_OPERANDS; i++)
        add_lacking_axes(m, &attention->operand[i]);
    widen_to_mask(m, attention);
    for (int i = 0; i < attention->n_steps; i++) {
        if (!turn_upright(m, &attention->steps[i]))
            return false;
    }
    return true;
}

void replace_masks(Match *m, Attention *attention, Number key_scale, Value *bias)
{
    Shape frame = SHAPE(attention->batch, size_of(m, attention->heads),
                        attention->operand[QUERY].length, attention->operand[KEY].length);
    int count = 0;
    for (int i = 0; i < attention->n_steps; i++) {
        if (attention->steps[i].kind == STEP_SCALE || attention->steps[i].kind == STEP_ROW_SCALE)
            attention->steps[count++] = attention->steps[i];
    }
    attention->steps[count++] = (Step){STEP_SCALE, m->root, .number = key_scale, .frame = frame};
    attention->steps[count++] = (Step){STEP_ADD, m->root, bias, .frame = frame};
    attention->n_steps = count;
}
