#include "rules/precision/layers.h"

#include "rules/precision/calibrated/regions.h"
#include "rules/precision/digits.h"
#include "rules/precision/first_layers.h"
#include "rules/precision/matrices.h"
#include "rules/precision/range.h"
#include "weights/quantize.h"

#define FEWEST_WEIGHTS 256 /* which save more than the nodes that expand them take */
#define FEWEST_TERMS 5     /* which outweigh their scale */

static bool holds_layer(const Node *node, int input)
{
    if (is_recurrent(node))
        return input == RECURRENT_WEIGHTS || input == RECURRENT_STATE_WEIGHTS;
    return (node->op == OP_Conv || node->op == OP_ConvTranspose) && input == CONV_WEIGHTS;
}

int64_t terms_of(const Node *node, const Tensor *weights)
{
    return is_recurrent(node) ? weights->dims[weights->rank - 1]
                              : (int64_t)weights->count / weights->dims[0];
}

static bool need_size(Match *m, const Node *node, const Tensor *weights)
{
    if (weights->rank < 3 || weights->rank > MAX_RANK)
        return decline(m, WHY_SHAPE, "its weights have %d axes", weights->rank);
    if (terms_of(node, weights) > MAX_CHANNELS)
        return need_channels(m, terms_of(node, weights));
    if (weights->count >= FEWEST_WEIGHTS && terms_of(node, weights) >= FEWEST_TERMS)
        return true;
    decline(m, WHY_NOT_PROFITABLE, "it has only %llu weights, with %lld for each scale",
            (unsigned long long)weights->count, (long long)terms_of(node, weights));
    return advise(m, "nothing needs to change: the layer is tiny");
}

/* As Winograd's algorithm has it: one small transform for each plane of an image. */
static bool transforms_tiles(const Node *node, const Tensor *weights)
{
    enum { LONGEST_SIDE = 6 };
    return node->op == OP_Conv && weights->rank == 4 && weights->dims[2] <= LONGEST_SIDE &&
           weights->dims[1] == 1 && weights->dims[0] == weights->dims[2] * weights->dims[3] &&
           attr_int(node, "group", 1) == 1 && made_by(input_of(node, CONV_X), OP_Reshape);
}

/* The weights as the node reads them, or NULL. */
static const Tensor *read_layer(Match *m, const Node *node, int input, Value **source)
{
    Value *weights = holds_layer(node, input) ? input_of(node, input) : NULL;
    const Tensor *tensor = weights ? weights_cut_from(weights, source) : NULL;
    if (weights && !tensor && (weights->tensor || weights->initializer))
        decline(m, WHY_CONSTANT, "the weight '%.200s' is not a constant", value_label(weights));
    bool fits = tensor && !transforms_tiles(node, tensor) && need_float(m, weights) &&
                need_size(m, node, tensor) &&
                (is_recurrent(node) ? need_steady_input(m, node)
                                    : need_spare_digits(m, node) &&
                                          (is_calibrated(m, node) || need_later_layer(m, node)));
    return fits ? tensor : NULL;
}

static bool only_layers_read(Match *silent, const Value *value, int cuts)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        Value *source;
        job_tick(silent->job);
        if (read_layer(silent, user, (int)(use - user->inputs), &source))
            continue;
        if (use != user->inputs || !cuts_weights(user) || cuts == MAX_CUTS)
            return false;
        for (int i = 0; i < user->n_outputs; i++) {
            if (user->outputs[i] && !only_layers_read(silent, user->outputs[i], cuts + 1))
                return false;
        }
    }
    return true;
}

static Layer new_layer(Match *m, const Node *node, const Tensor *tensor, Value *source)
{
    Match silent = *m;
    silent.site = NULL;
    Layer layer = {tensor_cast(tensor, DT_FLOAT), .listed = ledger_list(m, tensor, source)};
    layer.is_finite = magnitude_of(m, layer.tensor) < LARGEST_WEIGHT;
    layer.has_16_bits = dtype_bits(source->tensor->type) == 16;
    layer.stays_stored = !only_layers_read(&silent, source, 0);
    layer.keep = ledger_keeps_weight(m, layer.listed);
    layer.listed->role = is_recurrent(node) ? "recurrent" : "convolution";
    if (!layer.is_finite)
        model_warn(m->model, "the weight '%.200s' is not quantized: it is not all finite",
                   layer.listed->name);
    return layer;
}

static Layer *add_reader(Match *m, const Node *node, int input)
{
    Value *source;
    const Tensor *tensor = read_layer(m, node, input, &source);
    if (!tensor)
        return NULL;
    Layer *layer = MEMO(m->job, m->job_memo, Layer, tensor);
    if (!layer->tensor) {
        *layer = new_layer(m, node, tensor, source);
        PUSH(m->job, MEMO(m->job, m->job_memo, Layers, m->model), layer);
    }
    Keep keep = ledger_keeps_node(m, node);
    layer->keep = MAX(layer->keep, keep);
    return layer;
}

void layers_survey(Match *silent, const Node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        Layer *layer = add_reader(silent, node, i);
        for (int k = 0; layer && k < node->n_outputs; k++) {
            if (node->outputs[k])
                ledger_add_output(silent, layer->listed, node->outputs[k]);
        }
    }
}

const Layers *layers_of(Match *m)
{
    matrices_of(m); /* which surveys the layers too */
    return MEMO(m->job, m->job_memo, Layers, m->model);
}

const Layer *layer_at(Match *m, int input)
{
    layers_of(m);
    const Layer *layer = add_reader(m, m->root, input);
    if (!layer || layer->keep == KEEP_FLOAT)
        return NULL;
    if (!layer->is_finite)
        decline(m, WHY_RANGE, "the weight '%.200s' is not all finite", layer->listed->name);
    else if (layer->stays_stored)
        decline(m, WHY_SHARED_VALUE, "another node needs '%.200s' as it is", layer->listed->name);
    return layer->is_finite && !layer->stays_stored ? layer : NULL;
}

const Tensor *layer_scales(Match *m, const Tensor *rows, bool paired)
{
    typedef const Tensor *RowScales;
    const uintptr_t key[] = {(uintptr_t)rows, paired};
    RowScales *scales = MEMO(m->job, m->job_memo, RowScales, key);
    if (!*scales)
        *scales = quantize_scales(rows, 1, paired);
    return *scales;
}

Value *layer_store_steps(Match *m, const Layer *layer, const Tensor *steps)
{
    layer->listed->bits = dtype_bits(steps->type);
    return ledger_store(m, layer->listed, steps, steps->type == DT_INT8 ? ".int8" : ".int16");
}

Value *layer_store_scales(Match *m, const Layer *layer, const Tensor *scales)
{
    return ledger_store(m, layer->listed, scales, ".scales");
}
