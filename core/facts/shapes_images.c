/* Shapes of operators with a batch, channels and spatial axes. */
#include <math.h>

#include "facts/infer.h"
#include "facts/usual_sizes.h"
#include "facts/window.h"

#define PICTURE_CHANNELS 3

/* The least sizes that convolutions usually run at: samples and frames of sound, the side of a
 * latent or a spectrogram, and that of a picture. */
enum { USUAL_SAMPLES = 16000, USUAL_FRAMES = 64, USUAL_SIDE = 48, USUAL_PICTURE_SIDE = 224 };

static void note_usual_extent(const Sym *extent, const Value *weights, int channels, int first)
{
    bool is_picture = static_dim(weights, channels) == PICTURE_CHANNELS;
    if (rank_of(weights) == 3)
        usual_size_is_at_least(extent, USUAL_FRAMES);
    else if (is_picture || (static_dim(weights, first) > 1 && static_dim(weights, first + 1) > 1))
        usual_size_is_side(extent, is_picture ? USUAL_PICTURE_SIDE : USUAL_SIDE);
}

/* Whether the Conv takes strides along an input that has one channel. */
static bool frames_sound(const Node *conv, const Value *weights)
{
    enum { MAX_STEPS = 8 };
    const Value *x = input_of(conv, 0);
    for (int i = 0; i < MAX_STEPS && x->producer && op_has(x->producer->op, RESHAPES | ELEMENTWISE);
         i++)
        x = input_of(x->producer, 0);
    return !x->producer && rank_of(weights) == 3 && static_dim(weights, 1) == 1 &&
           attr_int(conv, "group", 1) == 1 && attr_entry(conv, "strides", 0, 1) > 1;
}

void set_conv_shape(Node *node, const Value *weights)
{
    const Value *x = input_of(node, 0);
    bool channels_last = node->op == OP_NhwcConv;
    Shape shape = shape_of_rank(rank_of(weights));
    if (shape.rank < 3)
        return;
    int channels = channels_last ? shape.rank - 1 : 1, first = channels_last ? 1 : 2;
    sym_assume_equal(dim_of(x, channels),
                     sym_times(dim_of(weights, channels), attr_int(node, "group", 1)));
    shape.dim[0] = dim_of(x, 0);
    shape.dim[channels] = dim_of(weights, 0);
    for (int i = 0; i < shape.rank - 2; i++) {
        Window window = window_along(node, i, shape.rank - 2, dim_of(weights, first + i));
        shape.dim[first + i] = window_count(window, dim_of(x, first + i));
        sym_assume_positive(shape.dim[first + i]);
        note_usual_extent(dim_of(x, first + i), weights, channels, first);
    }
    if (frames_sound(node, weights))
        usual_size_is_at_least(dim_of(x, first), USUAL_SAMPLES);
    set_shape(node, shape);
}

void infer_conv(Node *node)
{
    if (node->op == OP_ConvInteger)
        node->outputs[0]->type = DT_INT32;
    set_conv_shape(node, input_of(node, CONV_WEIGHTS));
}

void infer_conv_transpose(Node *node)
{
    const Value *x = input_of(node, 0), *weights = input_of(node, 1);
    Shape shape = shape_of_rank(rank_of(weights));
    if (shape.rank < 3)
        return;
    shape.dim[0] = dim_of(x, 0);
    shape.dim[1] = sym_times(dim_of(weights, 1), attr_int(node, "group", 1));
    for (int i = 0; i < shape.rank - 2 && !attr_find(node, "output_shape"); i++) {
        Window window = window_along(node, i, shape.rank - 2, dim_of(weights, 2 + i));
        const Sym *spread = sym_times(sym_plus(dim_of(x, 2 + i), -1), window.stride);
        const Sym *padding = sym_plus(number(node, window.before), window.after);
        if (!window.same)
            shape.dim[2 + i] = sym_plus(sym_sub(sym_add(spread, window.reach), padding),
                                        attr_entry(node, "output_padding", i, 0));
    }
    set_shape(node, shape);
}

void infer_pool(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    for (int i = 0; i < shape.rank - 2; i++) {
        const Sym *kernel = number(node, attr_entry(node, "kernel_shape", i, 1));
        Window window = window_along(node, i, shape.rank - 2, kernel);
        const Sym **size = &shape.dim[2 + i];
        const Sym *padded = sym_plus(sym_plus(*size, window.before), window.after);
        /* Runtimes differ on a last window that is cut, and on dilation under automatic padding. */
        bool fits = window.same ? window.reach == kernel : sym_no_larger(window.reach, padded);
        *size = fits && !attr_int(node, "ceil_mode", 0) ? window_count(window, *size) : NULL;
    }
    set_shape(node, shape);
    set_facts(output_of(node, 1), DT_INT64, node->outputs[0]->shape);
}

void infer_global_pool(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    for (int i = 2; i < shape.rank; i++)
        shape.dim[i] = number(node, 1);
    set_shape(node, shape);
}

static const Sym *scaled_size(const Sym *size, float scale)
{
    int64_t known;
    if (!(scale > 0 && scale < 1e6F))
        return NULL;
    if (scale == floorf(scale))
        return sym_times(size, (int64_t)scale);
    if (sym_to_int(size, &known) && known >= 0 && known < 1 << 24)
        return sym_int(size->symbols, (int64_t)((float)known * scale));
    return scale == 0.5F || scale == 0.25F ? sym_floor_div(size, (int64_t)(1 / scale)) : NULL;
}

void infer_resize(Node *node)
{
    Shape input = shape_of(input_of(node, 0)), shape = shape_of_rank(input.rank);
    const Value *scales = input_of(node, node->n_inputs > RESIZE_SCALES ? RESIZE_SCALES : 1),
                *sizes = input_of(node, RESIZE_SIZES);
    const Tensor *factors = scales ? scales->tensor : NULL;
    bool plain = !attr_find(node, "axes") &&
                 attr_is(node, "keep_aspect_ratio_policy", "stretch", "stretch") &&
                 !attr_is(node, "coordinate_transformation_mode", "", "tf_crop_and_resize");
    for (int i = 0; plain && i < shape.rank; i++) {
        if (factors && factors->type == DT_FLOAT && factors->count == (uint64_t)shape.rank)
            shape.dim[i] = scaled_size(input.dim[i], (float)tensor_number(factors, (uint64_t)i));
        else
            shape.dim[i] = content_of(sizes, i);
    }
    set_shape(node, shape);
}

void infer_block_shuffle(Node *node)
{
    const Value *x = input_of(node, 0);
    const Sym *block = number(node, attr_int(node, "blocksize", 0)), *area = sym_mul(block, block);
    if (node->op == OP_DepthToSpace)
        set_shape(node, SHAPE(dim_of(x, 0), sym_quotient(dim_of(x, 1), area),
                              sym_mul(dim_of(x, 2), block), sym_mul(dim_of(x, 3), block)));
    else
        set_shape(node,
                  SHAPE(dim_of(x, 0), sym_mul(dim_of(x, 1), area),
                        sym_quotient(dim_of(x, 2), block), sym_quotient(dim_of(x, 3), block)));
}

void infer_grid_sample(Node *node)
{
    Shape shape = shape_of(input_of(node, GRID_SAMPLE_X));
    for (int i = 2; i < shape.rank; i++)
        shape.dim[i] = dim_of(input_of(node, GRID_SAMPLE_GRID), i - 1);
    set_shape(node, shape);
}

void infer_roi_align(Node *node)
{
    int64_t height = attr_int(node, "output_height", 1), width = attr_int(node, "output_width", 1);
    if (height >= 0 && width >= 0)
        set_shape(node,
                  SHAPE(dim_of(input_of(node, ROI_BOXES), 0), dim_of(input_of(node, ROI_X), 1),
                        number(node, height), number(node, width)));
}

void infer_suppression(Node *node)
{
    set_facts(node->outputs[0], DT_INT64, SHAPE(NULL, number(node, 3)));
}
