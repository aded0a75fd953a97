#include "rules/precision/patches.h"

#include "rewrite/forms.h"
#include "rules/convolution/convolution.h"

bool patch_of(const Node *node, Patch *patch)
{
    if (node->op != OP_Conv || attr_int(node, "group", 1) != 1)
        return false;
    const Value *x = input_of(node, CONV_X), *weights = input_of(node, CONV_WEIGHTS);
    patch->n_sides = rank_of(weights) - 2;
    bool fits = patch->n_sides > 0 && patch->n_sides <= MAX_SIDES &&
                rank_of(x) == rank_of(weights) && static_dim(weights, 1) > 0;
    for (int i = 0; fits && i < patch->n_sides; i++)
        fits = fixed_window(node, i, &patch->along[i]);
    return fits;
}

static Value *emit_padded(Match *m, const Patch *patch, Value *x, Value *fill)
{
    int64_t pads[2 * MAX_RANK] = {0};
    int rank = patch->n_sides + 2;
    bool pads_any = false;
    for (int i = 0; i < patch->n_sides; i++) {
        pads[1 + i] = patch->along[i].before;
        pads[rank + 1 + i] = patch->along[i].after;
        pads_any |= patch->along[i].before || patch->along[i].after;
    }
    return pads_any ? emit(m, OP_Pad, IN(x, constant_ints(m, 2 * rank, pads), fill), NO_ATTRS) : x;
}

static Value *emit_new_last_axis(Match *m, Value *value, int rank)
{
    return emit_on_axes(m, OP_Unsqueeze, value, 1U << rank, (Attr){0});
}

/* Every `step`th place before `end`. */
typedef struct {
    Value *end;
    int64_t step;
} Spacing;

static Value *emit_line(Match *m, Spacing spacing)
{
    return emit(m, OP_Range,
                IN(constant_scalar(m, DT_INT64, 0),
                   emit_on_axes(m, OP_Squeeze, spacing.end, 1U, (Attr){0}),
                   constant_scalar(m, DT_INT64, spacing.step)),
                NO_ATTRS);
}

/* The numbers of a regular grid of pixels, in an image with these sides. */
static Value *emit_grid(Match *m, Inputs sides, const Spacing *along)
{
    Value *grid = emit_line(m, along[0]);
    for (int i = 1; i < sides.count; i++) {
        Value *rows = emit_new_last_axis(m, emit_binary(m, OP_Mul, grid, sides.at[i]), i);
        grid = emit_binary(m, OP_Add, rows, emit_line(m, along[i]));
    }
    return grid;
}

/* [the result's sides..., taps] */
static Value *emit_pixel_numbers(Match *m, const Patch *patch, Inputs sides)
{
    Spacing corners[MAX_SIDES], taps[MAX_SIDES];
    int64_t n_taps = 1;
    for (int i = 0; i < sides.count; i++) {
        const FixedWindow *window = &patch->along[i];
        corners[i] = (Spacing){size_plus(m, sides.at[i], 1 - window->reach), window->stride};
        taps[i] = (Spacing){size_constant(m, window->reach), window->dilation};
        n_taps *= window->taps;
    }
    return emit_binary(m, OP_Add, emit_new_last_axis(m, emit_grid(m, sides, corners), sides.count),
                       reshape_to(m, emit_grid(m, sides, taps), IN(size_constant(m, n_taps))));
}

/* [batch, pixels, channels]
 * ONNX Runtime turns a lone computed size into -1, which it cannot resolve without images. */
static Value *emit_pixels(Match *m, Value *image, Inputs sides, int64_t channels)
{
    Value *count = sides.at[0];
    for (int i = 1; i < sides.count; i++)
        count = emit_binary(m, OP_Mul, count, sides.at[i]);
    Value *batch =
        sym_presumed_nonzero(dim_of(image, 0)) ? size_constant(m, 0) : size_along(m, image, 0);
    Value *shape = emit(m, OP_Concat, IN(batch, count, size_constant(m, channels)),
                        ATTRS(INT_ATTR("axis", 0)));
    return sides.count > 1 ? emit_binary(m, OP_Reshape, image, shape) : image;
}

static bool is_pointwise(const Patch *patch)
{
    bool is = true;
    for (int i = 0; i < patch->n_sides; i++)
        is &= patch->along[i].taps == 1 && patch->along[i].stride == 1;
    return is;
}

Value *emit_patches(Match *m, const Patch *patch, Value *x, Value *fill)
{
    const Value *weights = input_of(m->root, CONV_WEIGHTS);
    Value *padded = emit_padded(m, patch, x, fill), *lengths[MAX_SIDES];
    if (is_pointwise(patch))
        return padded;
    size_t shared = shared_work_begin(m);
    for (int i = 0; i < patch->n_sides; i++)
        lengths[i] = size_along(m, padded, 1 + i);
    Inputs sides = {patch->n_sides, lengths};
    Value *numbers = emit_pixel_numbers(m, patch, sides);
    shared_work_end(m, shared);
    Value *taps =
        emit(m, OP_Gather, IN(emit_pixels(m, padded, sides, static_dim(weights, 1)), numbers),
             ATTRS(INT_ATTR("axis", 1)));
    add_hidden_cost(
        m, repeated_cost(SHAPE(shape_span(m->model->symbols, &taps->shape, 0, patch->n_sides + 2)),
                         (Work){.of[UNIT_ROW] = 1}));
    int64_t shape[MAX_RANK] = {0};
    shape[1 + patch->n_sides] = static_count(weights) / static_dim(weights, 0);
    return emit_binary(m, OP_Reshape, taps, constant_ints(m, patch->n_sides + 2, shape));
}
