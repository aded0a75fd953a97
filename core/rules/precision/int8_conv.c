/* Conv(x, W, bias)  =>  MatMulIntegerToFloat(the patches of x as uint8, W as int8) + bias
 * with the channels last. Where that would not gain, the Conv stays, and only W is stored in int8.
 */
#include "rules/precision/int8_conv.h"

#include "rules/convolution/convolution.h"
#include "rules/precision/activations.h"
#include "rules/precision/digits.h"
#include "rules/precision/downstream.h"
#include "rules/precision/expanded.h"
#include "rules/precision/int8_layout.h"
#include "rules/precision/patches.h"
#include "rules/rules.h"
#include "weights/balance.h"

/* The nodes that the form runs, and those of them that work pixel by pixel under each scale. */
enum { PATCH_NODES = 10, ROWS_BY_IMAGE = 2, ROWS_BY_PATCH = 4 };

typedef struct {
    const Layer *layer;
    Patch patch;
    bool by_patch;       /* it has a scale for each, not for each image */
    bool enters, leaves; /* it would be the first or the last with the channels last */
} Filtering;

/* Converters from TensorFlow write a 1-D convolution as a 2-D one with an idle axis. */
static bool is_signal(const Value *x)
{
    int n_sides = 0;
    for (int axis = 2; axis < rank_of(x); axis++)
        n_sides += static_dim(x, axis) != 1;
    return n_sides <= 1;
}

/* A signal has loud and quiet parts. A pixel is a patch without any copy, and needs a scale of its
 * own where it has half the steps. Any other image gets one scale, and is gathered as bytes. */
bool scales_each_patch(const Node *conv)
{
    const Value *x = input_of(conv, CONV_X), *weights = input_of(conv, CONV_WEIGHTS);
    bool has_one_tap = static_count(weights) == static_dim(weights, 0) * static_dim(weights, 1);
    return is_signal(x) || (has_one_tap && !is_rectified(x));
}

static Activations emit_quantized_patches(Match *m, const Filtering *site, Value *x)
{
    const Patch *patch = &site->patch;
    note(m, (Note){"activation_scale", site->by_patch ? "patch" : "image", 0});
    if (site->by_patch)
        return quantize_rows(m, emit_patches(m, patch, x, NULL));
    Activations image = quantize_images(m, x);
    image.bytes = emit_patches(m, patch, image.bytes, image.zero_point);
    return image;
}

static Value *emit_product(Match *m, const Layer *layer, Activations patches)
{
    const Tensor *weights = layer->tensor;
    int64_t filters = weights->dims[0], terms = (int64_t)weights->count / filters;
    const Tensor *rows = tensor_reshape(tensor_swap_axes(weights, 1, 2, weights->rank), 2,
                                        (int64_t[]){filters, terms});
    const Tensor *scales = layer_scales(m, rows, true);
    const Tensor *steps =
        balance_filters(rows, (FilterLayout){terms / weights->dims[1], true}, scales);
    scales = tensor_scale_rows(scales, constant_scalar(m, DT_FLOAT, patches.step)->tensor);
    return emit_fused(m, OP_MatMulIntegerToFloat,
                      IN(patches.bytes, layer_store_steps(m, layer, tensor_transposed(steps)),
                         patches.scale, layer_store_scales(m, layer, scales), patches.zero_point),
                      NO_ATTRS, 1)
        ->outputs[0];
}

/* The kernel scales its result in a pass of its own. A Conv would have done the next sum or
 * rectifier as it wrote, and kept an image in a blocked layout. */
static void price_hidden_work(Match *m, const Filtering *site, const Value *y)
{
    const Value *x = input_of(m->root, CONV_X);
    const Work border = {.of[UNIT_TRANSPOSED_BYTE] = sizeof(float)};
    const Sym *rows = shape_span(m->model->symbols, &y->shape, 0, rank_of(y) - 1);
    const Work two_passes = {.of[UNIT_STREAMED_BYTE] = 4 * sizeof(float)};
    const Work starts = {.of[UNIT_ROW] = site->by_patch ? ROWS_BY_PATCH : ROWS_BY_IMAGE};
    add_hidden_cost(m, repeated_cost(y->shape, two_passes));
    add_hidden_cost(m, repeated_cost(SHAPE(rows), starts));
    add_hidden_cost(m, work_cost((Work){.of[UNIT_BRANCH] = PATCH_NODES}));
    if (site->enters)
        add_hidden_cost(m, repeated_cost(x->shape, border));
    if (site->leaves)
        add_hidden_cost(m, repeated_cost(y->shape, border));
}

static bool emit_integer_conv(Match *m, const void *context)
{
    const Filtering *site = context;
    Value *x = input_of(m->root, CONV_X), *bias = input_of(m->root, CONV_BIAS);
    need_opset(m, op_table[OP_Range].since, "a Range");
    size_t unpriced = shared_work_begin(m);
    x = emit_channels_last(m, x);
    shared_work_end(m, unpriced);
    Activations patches = emit_quantized_patches(m, site, emit_cast(m, x, DT_FLOAT));
    Value *y = emit_product(m, site->layer, patches);
    price_hidden_work(m, site, y);
    /* The kernel would scale a bias along with each image. */
    y = bias ? emit_binary(m, OP_Add, y, emit_cast(m, bias, DT_FLOAT)) : y;
    y = emit_cast(m, y, input_of(m->root, CONV_WEIGHTS)->type);
    unpriced = shared_work_begin(m);
    y = emit_channels_first(m, y);
    shared_work_end(m, unpriced);
    return replace(m, result_of(m), y);
}

static const Form forms[] = {{"patches", .emit = emit_integer_conv}};

static bool follows_image_norm(const Value *x)
{
    enum { MAX_STEPS = 6 };
    const Node *node = x->producer;
    for (int i = 0; i < MAX_STEPS && node && op_has(node->op, ELEMENTWISE | RESHAPES); i++)
        node = input_of(node, 0)->producer;
    return node && (node->op == OP_InstanceNormalization || node->op == OP_GroupNormalization);
}

/* A network that makes images has a few huge values, which only the norms of each image tame. They
 * would set the scale for all the others, and no pooling averages the error out. */
static bool may_have_outliers(Match *m)
{
    const Value *x = input_of(m->root, CONV_X);
    return !is_rectified(x) &&
           (downstream_use(m, result_of(m)) & DOWNSTREAM_CENTRED || follows_image_norm(x));
}

static bool is_better_in_float(Match *m, const Filtering *site)
{
    return site->by_patch ? sets_pitch(m, m->root) || saves_more_in_blocks(m)
                          : may_have_outliers(m);
}

static bool take_integer_form(Match *m, const Layer *layer)
{
    Value *x = input_of(m->root, CONV_X);
    Filtering site = {layer, .by_patch = scales_each_patch(m->root),
                      .enters = !may_come_channels_last(m, x),
                      .leaves = !may_stay_channels_last(result_of(m))};
    if (!m->forced && is_better_in_float(m, &site))
        return false;
    const char *variant = job_format(m->job, "rectified=%d enters=%d leaves=%d ", is_rectified(x),
                                     site.enters, site.leaves);
    return provider_has(m->target->provider, OP_MatMulIntegerToFloat) &&
           patch_of(m->root, &site.patch) && take_form_quietly(m, &site, variant);
}

static bool rewrite(Match *m)
{
    const Layer *layer = layer_at(m, CONV_WEIGHTS);
    return layer && (take_integer_form(m, layer) || expand_on_load(m, layer, CONV_WEIGHTS));
}

const Rule rule_int8_conv = {
    .name = "int8-conv",
    .summary = "With precision=int8, quantizes a Conv dynamically, or only its weights",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .starts = {OP_Conv, OP_ConvTranspose},
    .rewrite = rewrite,
    FORMS(forms),
};
