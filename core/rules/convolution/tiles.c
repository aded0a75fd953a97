/* A 2-D convolution as a transform of each tile, a stack of MatMuls, and a transform back.
 *
 * N is the batch, C and K the channels that go in and come out, P the products of a tile, and T
 * the tiles of an image. Two Gathers stand for Transposes that ONNX Runtime would run on one
 * thread. */
#include "rules/convolution/convolution.h"

enum { TILED_NODES = 24 };

/* [N C, P, tiles down, tiles across] */
static Value *emit_tile_transform(Match *m, const Convolution *conv, const Transform *tile,
                                  int64_t side, int64_t step)
{
    const FixedWindow *down = &conv->along[0], *across = &conv->along[1];
    const int64_t dims[] = {tile->inputs.rows, 1, side, side}, strides[] = {step, step};
    const int64_t pads[] = {down->before, across->before, down->after + step - 1,
                            across->after + step - 1};
    const Tensor *matrix = coefficients_tensor(m, tile->inputs, DT_FLOAT);
    Value *x = conv->x, *n_planes = size_times(m, size_along(m, x, 0), conv->n_channels);
    Value *planes = reshape_to(
        m, x, IN(n_planes, size_constant(m, 1), size_along(m, x, 2), size_along(m, x, 3)));
    return emit(m, OP_Conv, IN(planes, constant(m, tensor_reshape(matrix, COUNT_OF(dims), dims))),
                ATTRS(INTS_ATTR("pads", 4, pads), INTS_ATTR("strides", 2, strides)));
}

/* From [N C, P, T] to [N, P, K, T]. The runtime would repack weights on the right in each run. */
static Value *emit_products(Match *m, const Convolution *conv, const Transform *tile, Value *tiles,
                            Value *n_tiles)
{
    Value *channels = size_constant(m, conv->n_channels);
    Value *products = size_constant(m, tile->filter.rows);
    Value *order = emit_transpose(m, emit_places(m, IN(channels, products)), 2, (int[]){1, 0});
    Value *rows = reshape_to(m, tiles,
                             IN(size_along(m, conv->x, 0),
                                size_constant(m, conv->n_channels * tile->filter.rows), n_tiles));
    Value *stacks = emit(m, OP_Gather, IN(rows, order), ATTRS(INT_ATTR("axis", 1)));
    Value *weights = emit_planes(m, conv, tile->filter);
    return fused_as(m, emit_binary(m, OP_MatMul, weights, stacks));
}

/* From [N, P, K, T] to [N, K T, the outputs of a tile]. */
static Value *emit_transform_back(Match *m, const Convolution *conv, const Transform *tile,
                                  Value *products, Value *n_tiles)
{
    const Tensor *matrix = coefficients_tensor(m, tile->outputs, DT_FLOAT);
    Value *flat = reshape_to(m, products,
                             IN(size_along(m, conv->x, 0), size_constant(m, tile->filter.rows),
                                size_times(m, n_tiles, conv->n_filters)));
    return emit_binary(m, transform_product(m), emit_transpose(m, flat, 3, (int[]){0, 2, 1}),
                       constant(m, tensor_transposed(matrix)));
}

/* Puts the rows of the tiles, each of `side` elements, in the order of an image's. */
static Value *emit_image(Match *m, const Convolution *conv, Value *tiles, Inputs grid, int64_t side)
{
    Value *batch = size_along(m, conv->x, 0), *filters = size_constant(m, conv->n_filters);
    Value *down = grid.at[0], *across = grid.at[1], *width = size_constant(m, side);
    Value *n_rows = size_times(m, emit_binary(m, OP_Mul, down, across), side);
    Value *order = emit_transpose(m, emit_places(m, IN(down, across, width)), 3, (int[]){0, 2, 1});
    Value *rows = reshape_to(m, tiles, IN(batch, filters, n_rows, width));
    Value *sorted = emit(m, OP_Gather, IN(rows, order), ATTRS(INT_ATTR("axis", 2)));
    return reshape_to(m, sorted,
                      IN(batch, filters, size_times(m, down, side), size_times(m, across, side)));
}

static void price_lost_layout(Match *m, const Convolution *conv)
{
    const Work reordering = {.of[UNIT_REORDERED_BYTE] = sizeof(float)};
    if (conv->comes_blocked)
        add_hidden_cost(m, repeated_cost(conv->x->shape, reordering));
    if (conv->stays_blocked)
        add_hidden_cost(m, repeated_cost(conv->node->outputs[0]->shape, reordering));
}

Value *emit_tiled(Match *m, const Convolution *conv, const Transform *along_axis, int64_t step)
{
    Transform tile = transform_squared(m->job, along_axis);
    Value *tiles = emit_tile_transform(m, conv, &tile, along_axis->inputs.columns, step);
    Value *down = size_along(m, tiles, 2), *across = size_along(m, tiles, 3);
    Value *n_tiles = emit_binary(m, OP_Mul, down, across);
    Value *products = emit_products(m, conv, &tile, tiles, n_tiles);
    const Work passes = {.of[UNIT_TILE_BYTE] = sizeof(float)};
    add_hidden_cost(m, repeated_cost(tiles->shape, passes));
    add_hidden_cost(m, repeated_cost(products->shape, passes));
    price_lost_layout(m, conv);
    account_for(m, conv, TILED_NODES, tile.filter.rows);
    return emit_image(m, conv, emit_transform_back(m, conv, &tile, products, n_tiles),
                      IN(down, across), along_axis->outputs.rows);
}
