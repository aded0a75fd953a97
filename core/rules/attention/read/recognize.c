/* From the nodes around a Softmax to an Attention. */
#include "rules/attention/read/scores.h"

#include <math.h>

#define MAX_SCORE_PRODUCTS 4

static bool need_head_sizes(Match *m, const Attention *attention)
{
    const Operand *q = &attention->operand[QUERY], *k = &attention->operand[KEY],
                  *v = &attention->operand[VALUE];
    return (q->size > 0 && k->size == q->size && v->size > 0) ||
           decline(m, WHY_SHAPE_UNKNOWN, "the head size is not fixed: Q is %s and V is %s",
                   shape_format(m->job, &q->value->shape), shape_format(m->job, &v->value->shape));
}

/* Any split of the leading axes into batch and heads is exact. The original's own is the one whose
 * Transposes cancel. */
static int64_t find_heads(const Attention *attention, const Sym *matrices)
{
    const Operand *q = &attention->operand[QUERY];
    Trail trail = trail_of(attention, q, true);
    int64_t candidates[MAX_SCORE_STEPS + MAX_OPERAND_STEPS + 2], heads;
    int count = 0;
    for (int i = -1; i < attention->n_steps; i++) {
        const Shape *frame = i < 0 ? &attention->result_frame : &attention->steps[i].frame;
        if (frame->rank >= 4 && sym_to_int(frame->dim[frame->rank - 3], &heads))
            candidates[count++] = heads;
    }
    for (int depth = 0; depth <= trail.length; depth++) {
        const Value *value = trail_value(&trail, depth);
        if (static_dim(value, -1) > q->size && static_dim(value, -1) % q->size == 0)
            candidates[count++] = static_dim(value, -1) / q->size;
        else if (rank_of(value) == 4 && static_dim(value, 3) == q->size &&
                 sym_equal(dim_of(value, 2), q->length))
            candidates[count++] = static_dim(value, 1);
    }
    for (int i = 0; i < count; i++) {
        if (candidates[i] > 0 && sym_quotient(matrices, sym_int(matrices->symbols, candidates[i])))
            return candidates[i];
    }
    return 1;
}

static DType wider(DType a, DType b)
{
    return dtype_bits(b) > dtype_bits(a) ? b : a;
}

static bool read_types(Match *m, Attention *attention)
{
    attention->type =
        wider(attention->operand[QUERY].value->type, attention->operand[VALUE].value->type);
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        DType type = step->node->outputs[0]->type;
        if (step->kind == STEP_CAST &&
            dtype_bits(type) <= dtype_bits(input_of(step->node, 0)->type))
            return decline(m, WHY_DTYPE, "the scores are rounded to %s before the Softmax",
                           dtype_name(type));
        if (step->kind == STEP_SCALE && !(step->number > 0 && isfinite(step->number)))
            return decline(m, WHY_ATTRIBUTE, "the scores are scaled by %g", (double)step->number);
        if (step->kind != STEP_CAST && step->kind != STEP_RESHAPE)
            attention->type = wider(attention->type, type);
    }
    return dtype_is_float(attention->type) ||
           decline(m, WHY_DTYPE, "it computes in %s", dtype_name(attention->type));
}

static bool decline_walk(Match *m, const Node *softmax, const Node *obstacle, const char *where)
{
    if (!looks_like_attention(softmax))
        return false;
    if (!need_rank(m, input_of(softmax, 0)))
        return false;
    if (!obstacle)
        return decline(m, WHY_STRUCTURE, "no MatMul of two activations is found %s", where);
    decline(m, WHY_STRUCTURE,
            "the %.60s '%.200s' %s is not a scale, a mask, a Reshape or a Transpose",
            node_type(obstacle), node_label(obstacle), where);
    return advise(m, "the fused operators cannot cap, quantize, drop or reweight scores; export "
                     "without that operation if it is optional");
}

/* The sink is given its frame as a last step. */
static bool read_frames_and_sink(Match *m, Node *const own[3], const Sink *sink, Weights *weights,
                                 Attention *attention)
{
    if (!sink->n_nodes)
        return read_frames(m, own[0], own[1], own[2], weights, attention);
    bool is_plain = attention->n_steps < MAX_SCORE_STEPS;
    for (int i = 0; i < weights->n_steps; i++)
        is_plain &= weights->steps[i].kind == STEP_CAST || weights->steps[i].kind == STEP_RESHAPE;
    if (!is_plain)
        return decline(
            m, WHY_STRUCTURE,
            "it has an attention sink, and its probabilities are masked or normalized again");
    for (int i = 0; i < sink->n_nodes; i++)
        attention->interior[attention->n_interior++] = sink->nodes[i];
    attention->steps[attention->n_steps++] = sink->step;
    if (!read_frames(m, own[0], own[1], own[2], weights, attention))
        return false;
    attention->sink = attention->steps[--attention->n_steps];
    return is_upright(&attention->sink) ||
           decline(m, WHY_STRUCTURE, "its attention sink is concatenated to transposed scores");
}

/* False, with no reason, where there are no more than `skipped` products. */
static bool read_site(Match *m, Node *softmax, const Sink *sink, int skipped, Attention *attention)
{
    const Node *obstacle;
    Weights weights;
    *attention = (Attention){0};
    Node *scores = walk_to_scores(m, softmax, sink->scores, skipped, attention, &obstacle);
    if (!scores)
        return !skipped && decline_walk(m, softmax, obstacle, "before the Softmax");
    Node *values = walk_to_values(m, sink->weights, &weights, &obstacle);
    if (!values)
        return decline_walk(m, softmax, obstacle, "after the Softmax");
    Node *const own[] = {scores, softmax, values};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        attention->interior[attention->n_interior++] = own[i];
    return need_rank(m, input_of(softmax, 0)) &&
           read_frames_and_sink(m, own, sink, &weights, attention) &&
           need_head_sizes(m, attention) && read_types(m, attention) &&
           settle_fills(m, &weights, attention);
}

static bool has_own_keys(const Attention *attention)
{
    const Operand *keys = &attention->operand[KEY];
    return !keys->lacks && !operand_is_broadcast(keys);
}

/* Any product in a sum of scores can be Q K', with the others as a bias. The one that was meant has
 * keys for each matrix, where relative positions are the same throughout the batch. */
static bool read_best_site(Match *m, Node *softmax, const Sink *sink, Attention *attention)
{
    bool found = read_site(m, softmax, sink, 0, attention);
    for (int skipped = 1; skipped < MAX_SCORE_PRODUCTS && !(found && has_own_keys(attention));
         skipped++) {
        Attention other;
        if (read_site(m, softmax, sink, skipped, &other) && (!found || has_own_keys(&other))) {
            *attention = other;
            found = true;
        }
    }
    return found;
}

static bool recognize(Match *m, Node *softmax, const Sink *sink, Attention *attention)
{
    if (!read_best_site(m, softmax, sink, attention))
        return false;
    const Shape *lead = &attention->operand[VALUE].lead;
    const Sym *matrices = shape_span(m->model->symbols, lead, 0, lead->rank);
    if (!matrices || !sym_mul(matrices, attention->operand[KEY].length))
        return decline(m, WHY_SEARCH_LIMIT, "the sizes in %s are too complex",
                       shape_format(m->job, lead));
    attention->heads = find_heads(attention, matrices);
    attention->batch = sym_quotient(matrices, size_of(m, attention->heads));
    return (attention->heads <= m->target->provider->max_heads &&
            attention->operand[QUERY].size <= INT32_MAX / attention->heads &&
            attention->operand[VALUE].size <= INT32_MAX / attention->heads) ||
           decline(m, WHY_SHAPE, "%lld heads of this size are more than the kernel supports",
                   (long long)attention->heads);
}

bool attention_recognize(Match *m, Node *softmax, Attention *attention)
{
    const Sink none = {input_of(softmax, 0), softmax->outputs[0], .n_nodes = 0};
    return recognize(m, softmax, &none, attention);
}

bool attention_recognize_any(Match *m, Node *softmax, Attention *attention)
{
    Sink sink;
    return read_sink(softmax, &sink) ? recognize(m, softmax, &sink, attention)
                                     : attention_recognize(m, softmax, attention);
}
