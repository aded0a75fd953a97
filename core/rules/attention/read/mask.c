/* Proving that the steps between Q K' and the Softmax are no mask, a causal one or key padding.
 * Each proof evaluates them at symbolic coordinates, case by case (see facts/element.h). */
#include "facts/element.h"
#include "rules/attention/read/attention.h"

#define PROOF_STEPS 2000

enum { BATCH, HEAD, ROW, COLUMN, DISTANCE };

typedef struct {
    bool known;
    bool replaced; /* the score is gone, and `offset` stands in its place */
    Number offset;
} Effect;

bool absorbs_scores(Number value)
{
    return value <= -1e30L;
}

bool excludes_key(const Attention *attention, Number value)
{
    return value <= (attention->type == DT_FLOAT16 ? -6e4L : -1e9L);
}

static const Sym *fresh(const Match *m, int which)
{
    return sym_opaque(m->model->symbols, m->model, which);
}

static Probe new_probe(Match *m, const Attention *attention)
{
    Probe probe = {m->model, m->memo,
                   .extent = {attention->batch, size_of(m, attention->heads),
                              attention->operand[QUERY].length, attention->operand[KEY].length}};
    for (int i = 0; i < PROBE_AXES; i++)
        probe.coordinate[i] = sym_is(probe.extent[i], 1) ? size_of(m, 0) : fresh(m, i);
    return probe;
}

static Element step_element(Probe *probe, const Step *step)
{
    const Shape *frame = &step->frame;
    Index index = {0};
    index.at[frame->rank - 2] = probe->coordinate[ROW];
    index.at[frame->rank - 1] = probe->coordinate[COLUMN];
    if (frame->rank == 4 && sym_equal(frame->dim[HEAD], probe->extent[HEAD]))
        index.at[HEAD] = probe->coordinate[HEAD];
    if (frame->rank > 2 && sym_equal(frame->dim[BATCH], probe->extent[BATCH]) &&
        (frame->rank == 3 || index.at[HEAD]))
        index.at[BATCH] = probe->coordinate[BATCH];
    return element_at(probe, step->operand, frame, &index);
}

static Effect effect_at(Probe *probe, const Attention *attention)
{
    Effect effect = {.known = true};
    probe->budget = PROOF_STEPS;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        bool reads =
            step->kind == STEP_ADD || step->kind == STEP_SUBTRACT || step->kind == STEP_FILL;
        Element element = reads ? step_element(probe, step) : (Element){.is_number = true};
        effect.known &= element.is_number;
        if (step->kind == STEP_SCALE)
            effect.offset *= step->number;
        else if (step->kind == STEP_ADD || step->kind == STEP_SUBTRACT)
            effect.offset += step->kind == STEP_ADD ? element.number : -element.number;
        else if (step->kind == STEP_FILL && element.is_number &&
                 (element.number != 0) != step->keeps_if)
            effect = (Effect){true, true, step->number};
        else if (step->kind == STEP_CLAMP && !excludes_key(attention, step->number))
            effect.known = false;
        else if (step->kind == STEP_CLAMP && effect.offset <= step->number)
            effect = (Effect){effect.known, true, step->number};
        effect.offset = number_round(attention->type, effect.offset);
    }
    return effect;
}

static bool keeps(Effect effect)
{
    return effect.known && !effect.replaced && effect.offset == 0;
}

/* Row i sees the keys up to past + i. With one row, those are all. */
static MaskKind prove_causal(Match *m, const Attention *attention)
{
    Probe probe = new_probe(m, attention);
    const Sym *past = sym_sub(probe.extent[COLUMN], probe.extent[ROW]);
    const Sym *diagonal = sym_add(probe.coordinate[ROW], past);
    if (!sym_at_least(past, 0) && !sym_is(probe.extent[ROW], 1))
        return MASK_BIAS;
    probe.coordinate[COLUMN] = sym_sub(diagonal, fresh(m, DISTANCE));
    if (!keeps(effect_at(&probe, attention)))
        return MASK_BIAS;
    if (sym_is(probe.extent[ROW], 1))
        return MASK_NONE;
    probe.coordinate[COLUMN] = sym_add(sym_plus(diagonal, 1), fresh(m, DISTANCE));
    Effect future = effect_at(&probe, attention);
    return future.known && excludes_key(attention, future.offset) ? MASK_CAUSAL : MASK_BIAS;
}

static Effect effect_if(Probe *probe, const Attention *attention, const Sym *entry)
{
    probe->free_value = entry;
    return effect_at(probe, attention);
}

static bool same_effect(Effect a, Effect b)
{
    return a.known && b.known && a.replaced == b.replaced && a.offset == b.offset;
}

/* The mask must depend on one [batch, keys] matrix and do one of two things for every integer in
 * it. (1 - mask) * lowest does not: an entry of 2 would raise the score. */
static bool prove_padding(Match *m, const Attention *attention, bool is_bool, MaskProof *proof)
{
    Probe probe = new_probe(m, attention);
    probe.free_is_bool = is_bool;
    Effect zero = effect_if(&probe, attention, size_of(m, 0));
    if (!probe.free_matrix || !zero.known || !(zero.offset < 0) ||
        (zero.replaced && !absorbs_scores(zero.offset)) ||
        !keeps(effect_if(&probe, attention, size_of(m, 1))))
        return false;
    *proof = (MaskProof){MASK_PADDING, probe.free_matrix, .filter = zero.offset};
    if (is_bool)
        return true;
    Effect high = effect_if(&probe, attention, sym_plus(fresh(m, DISTANCE), 2));
    Effect low = effect_if(&probe, attention, sym_sub(size_of(m, -1), fresh(m, DISTANCE)));
    proof->keeps_only_one = same_effect(high, zero) && same_effect(low, zero);
    return proof->keeps_only_one || (keeps(high) && keeps(low));
}

MaskProof mask_prove(Match *m, const Attention *attention)
{
    Probe probe = new_probe(m, attention);
    if (keeps(effect_at(&probe, attention)))
        return (MaskProof){.kind = MASK_NONE};
    MaskProof proof = {.kind = prove_causal(m, attention)}, padding;
    if (proof.kind == MASK_BIAS && (prove_padding(m, attention, true, &padding) ||
                                    prove_padding(m, attention, false, &padding)))
        return padding;
    return proof;
}
