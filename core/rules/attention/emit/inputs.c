#include "rules/attention/emit/inputs.h"

#include "rules/bias.h"

/* The operand as [..., length, size], without the Transpose that only the product needed. */
bool operand_view(const Match *m, const Operand *operand, View *view)
{
    const Node *transpose = made_by(operand->value, OP_Transpose);
    return view_start(m->model->symbols, transpose ? input_of(transpose, 0) : operand->value,
                      view) &&
           (!transpose || view_apply(view, transpose)) && view_transpose(view, operand->perm);
}

Operand operand_at_own_length(Operand operand)
{
    operand.length = dim_of(operand.value, operand.perm[rank_of(operand.value) - 2]);
    return operand;
}

/* The origin of an operand that has all its heads, at its own batch and length. */
static bool find_unstretched(const Match *m, const Attention *attention, const Operand *operand,
                             bool through_scales, Provenance *origin)
{
    Attention narrow = *attention;
    Operand own = operand_at_own_length(*operand);
    if (own.lead.rank && rank_of(own.value) == own.lead.rank + 2 &&
        sym_equal(own.lead.dim[0], attention->batch))
        narrow.batch = own.lead.dim[0] = dim_of(own.value, own.perm[0]);
    Trail trail = trail_of(&narrow, &own, through_scales);
    if (operand_is_broadcast(&own) || !trail_origin(m, &trail, LAYOUT_MERGED, origin))
        return false;
    return view_in_order(&origin->view) || trail_origin(m, &trail, LAYOUT_HEADS_FIRST, origin);
}

/* Where an export names the batch or the length of each input apart, nothing proves that a mask
 * does not stretch an operand. Expanding its origin spares the Transposes and scales in between. */
static Operand stretch(Match *m, const Attention *attention, const Operand *operand,
                       const View *origin)
{
    const Sym *heads = size_of(m, attention->heads), *size = size_of(m, operand->size);
    Operand full = {
        NULL, {0, 1, 2, 3}, SHAPE(attention->batch, heads), operand->length, .size = operand->size};
    Value *narrow = emit_view(m, origin);
    if (rank_of(narrow) == 4) {
        full.value = emit_expand(m, narrow, SHAPE(attention->batch, heads, full.length, size));
        return full;
    }
    Value *merged =
        emit_expand(m, narrow, SHAPE(attention->batch, full.length, sym_mul(heads, size)));
    full.value = emit_reshape(m, merged, SHAPE(attention->batch, full.length, heads, size));
    memcpy(full.perm, (int[]){0, 2, 1, 3}, 4 * sizeof(int));
    return full;
}

/* Any other broadcast is spelled out where the product has it: the kernel broadcasts nothing. */
static Operand broadcast_in_full(Match *m, Operand operand)
{
    if (!operand_is_broadcast(&operand))
        return operand;
    Shape full = operand.lead;
    full.dim[full.rank++] = operand.length;
    full.dim[full.rank++] = size_of(m, operand.size);
    View view;
    if (operand_view(m, &operand, &view))
        operand.value = emit_expand(m, emit_view(m, &view), full);
    else
        spoil(m);
    for (int i = 0; i < MAX_RANK; i++)
        operand.perm[i] = i;
    return operand;
}

static bool is_heads_first(const Match *m, const Trail *trail, int depth)
{
    Value *value = trail_value(trail, depth);
    View view;
    return value->producer && value->graph == m->root->graph &&
           value->type == trail->attention->type && view_start(m->model->symbols, value, &view) &&
           trail_compose(m, trail, depth, LAYOUT_HEADS_FIRST, false, &view) &&
           view_in_order(&view) && shape_equal(&view.shape, &value->shape);
}

/* A present is a [batch, heads, length, size] value that others read too, or a past with new keys
 * appended. The fused node makes it, from the new keys alone. */
static bool find_cache(const Match *m, const Input *whole, Input *input)
{
    const Trail *trail = &whole->trail;
    for (int depth = trail->length; depth >= 0; depth--) {
        Value *value = trail_value(trail, depth);
        const Node *concat = made_by(value, OP_Concat);
        bool appends = concat && concat->n_inputs == 2 &&
                       normal_axis(attr_int(concat, "axis", 0), 4) == 2 &&
                       rank_of(input_of(concat, 0)) == 4 && rank_of(input_of(concat, 1)) == 4;
        if (!(appends || value_is_output(value)) || !is_heads_first(m, trail, depth))
            continue;
        Operand fresh = {
            appends ? input_of(concat, 1) : value, {0, 1, 2, 3}, .size = trail->operand.size};
        fresh.length = dim_of(fresh.value, 2);
        *input = (Input){trail_of(trail->attention, &fresh, false),
                         .past = appends ? input_of(concat, 0) : NULL, .present = value};
        if (!trail_origin(m, &input->trail, LAYOUT_MERGED, &input->origin) ||
            !(appends || (input->origin.depth && view_in_order(&input->origin.view))))
            return false;
        input->origin.scale = trail_scale(trail, depth) * whole->early_scale;
        input->is_private = trail_is_private(&input->trail, !appends, input->origin.depth);
        return true;
    }
    return false;
}

bool inputs_take_cache(const Match *m, Input inputs[N_OPERANDS])
{
    Input key, value;
    if (inputs[KEY].trail.operand.size != inputs[VALUE].trail.operand.size ||
        !find_cache(m, &inputs[KEY], &key) || !find_cache(m, &inputs[VALUE], &value) ||
        !key.past != !value.past || key.present == value.present ||
        !sym_equal(key.trail.operand.length, value.trail.operand.length))
        return false;
    inputs[KEY] = key;
    inputs[VALUE] = value;
    return true;
}

static bool locate(Match *m, Input *input, Layout layout)
{
    if (!trail_origin(m, &input->trail, layout, &input->origin))
        return false;
    input->origin.scale *= input->early_scale;
    input->is_private = trail_is_private(&input->trail, 0, input->origin.depth);
    return true;
}

/* The factors may have more axes than the queries, which then gain those in front. */
static Operand scale_rows(Match *m, Operand query, const Step *rows)
{
    Operand scaled = query;
    scaled.value = emit_binary(m, rows->node->op, query.value, rows->operand);
    int gained = rank_of(scaled.value) - rank_of(query.value);
    for (int i = 0; gained > 0 && i < rank_of(scaled.value); i++)
        scaled.perm[i] = i < gained ? i : gained + query.perm[i - gained];
    return scaled;
}

bool input_locate(Match *m, const Attention *attention, int operand, Input *input)
{
    const Step *rows = row_scale_of(attention);
    Operand full = attention->operand[operand];
    if (operand == QUERY && rows)
        full = scale_rows(m, full, rows);
    Provenance early;
    bool stretches = operand_is_broadcast(&full) &&
                     find_unstretched(m, attention, &full, operand != VALUE, &early);
    full = stretches ? stretch(m, attention, &full, &early.view) : broadcast_in_full(m, full);
    *input = (Input){trail_of(attention, &full, operand != VALUE),
                     .early_scale = stretches ? early.scale : 1};
    return locate(m, input, LAYOUT_MERGED) ||
           decline(m, WHY_SHAPE, "%s cannot be split into %lld heads",
                   shape_format(m->job, &full.value->shape), (long long)attention->heads);
}

/* The kernel wants them of one shape. */
bool inputs_take_heads_first(Match *m, Input inputs[N_OPERANDS])
{
    Input key = inputs[KEY], value = inputs[VALUE];
    if (key.present || key.trail.operand.size != value.trail.operand.size ||
        view_in_order(&key.origin.view) || view_in_order(&value.origin.view) ||
        !locate(m, &key, LAYOUT_HEADS_FIRST) || !locate(m, &value, LAYOUT_HEADS_FIRST) ||
        !view_in_order(&key.origin.view) || !view_in_order(&value.origin.view))
        return false;
    inputs[KEY] = key;
    inputs[VALUE] = value;
    return true;
}

static const Tensor *take_bias(const Match *m, Input *input)
{
    View *view = &input->origin.view;
    Biased sum;
    if (!input->is_private || !view_in_order(view) || view->shape.rank != 3 ||
        view->source->type != input->trail.attention->type || !split_bias(m, view->source, &sum) ||
        !sum.bias->tensor || !tensor_can_derive(sum.bias->tensor) ||
        !sym_equal(dim_of(sum.bias, 0), view->shape.dim[2]))
        return NULL;
    view->source = sum.x;
    return sum.bias->tensor;
}

Value *inputs_take_biases(Match *m, const Attention *attention, Input inputs[N_OPERANDS],
                          const Mask *mask)
{
    const Tensor *parts[N_OPERANDS];
    for (int i = 0; i < N_OPERANDS; i++)
        parts[i] = i == QUERY && mask->live_query ? NULL : take_bias(m, &inputs[i]);
    return parts[QUERY] || parts[KEY] || parts[VALUE] ? join_biases(m, attention, parts) : NULL;
}

Value *input_emit(Match *m, const Input *input)
{
    return emit_cast(m, emit_view(m, &input->origin.view), input->trail.attention->type);
}
