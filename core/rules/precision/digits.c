#include "rules/precision/digits.h"

#include "rules/precision/downstream.h"
#include "rules/precision/raw.h"
#include "rules/precision/unit_scale.h"

static bool keep(Match *m, const char *reason)
{
    decline(m, WHY_RANGE, "%s", reason);
    return advise(m, "it stays in float32, since rounding here would spoil the outputs");
}

bool need_no_magnifier(Match *m, const Node *node)
{
    unsigned uses = downstream_of_node(m, node);
    if (uses & DOWNSTREAM_SIZES)
        return keep(m, "its result decides a size");
    if (uses & DOWNSTREAM_ROUNDED)
        return keep(m, "its result reaches a Ceil or another rounding to whole numbers");
    return !(uses & DOWNSTREAM_LOGGED) ||
           keep(m, "its result reaches a Log, which needs its smallest elements to be precise");
}

static bool is_convolution(const Node *node)
{
    return node->op == OP_Conv || node->op == OP_NhwcConv || node->op == OP_ConvTranspose;
}

/* A norm lets the model work at any scale. Only float16 minds a scale, and it holds any pixel. */
static bool hides_range(Match *m, const Node *product, unsigned uses)
{
    if (is_convolution(product) && rank_of(input_of(product, CONV_WEIGHTS)) > 3)
        return false;
    return uses &
           (m->target->precision == PRECISION_FP16 ? DOWNSTREAM_NORMALIZED : DOWNSTREAM_CENTRED);
}

/* Most float inputs are pixels, features or another model's states, which round as well as any
 * activation. So a product stays only on some sign that its input is none of those. */
static const char *sign_of_raw_input(Match *m, const Node *product)
{
    Rawness rawness = rawness_of_operands(m, product);
    unsigned uses = rawness ? downstream_of_node(m, product) : 0;
    if (!rawness || op_has(product->op, ATTENDS) || uses & DOWNSTREAM_ATTENDED)
        return NULL;
    if (rawness == RAW_SPECTRUM)
        return "it reads the magnitudes or powers of an input of unknown range";
    if (filters_signal(m, product))
        return "it filters an input of unknown range, as for a spectrum";
    if (rawness == RAW_UNSCALED && hides_range(m, product, uses))
        return "it reads an input of unknown range, which only a later norm brings to scale";
    return expects_unit_scale(m, product)
               ? NULL
               : "it reads an input whose range, by its weights and bias, is far from 1";
}

bool multiplies_raw_input(Match *m, const Node *node)
{
    return multiplies(node) && sign_of_raw_input(m, node);
}

/* Where a raw input joins the model's own activations on their way to a product, as a mask, a cache
 * or a residual does, it is of their scale. */
static bool computes_on_raw_input(Match *m, const Node *node)
{
    if (!rawness_of_operands(m, node))
        return false;
    return !joins_activations(m, node) || !(downstream_of_node(m, node) & DOWNSTREAM_MULTIPLIED);
}

bool need_spare_digits(Match *m, const Node *node)
{
    if (!need_no_magnifier(m, node))
        return false;
    if (!multiplies(node))
        return !computes_on_raw_input(m, node) ||
               keep(m, "it reads an input of unknown range, before any norm");
    const char *sign = sign_of_raw_input(m, node);
    return !sign || keep(m, sign);
}

bool sets_pitch(Match *m, const Node *layer)
{
    return layer->op == OP_Conv && downstream_of_node(m, layer) & DOWNSTREAM_VOCODED &&
           makes_gates(layer);
}

bool need_steady_input(Match *m, const Node *layer)
{
    if (!need_no_magnifier(m, layer))
        return false;
    Rawness rawness = computes_on_raw_input(m, layer) ? rawness_of_operands(m, layer) : RAW_NOT;
    return !rawness || (rawness < RAW_FILTERED && expects_unit_scale(m, layer)) ||
           keep(m, "it reads an input whose range may be far from 1");
}
