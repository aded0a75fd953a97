/* A 1-D Conv  =>  a transform of overlapping blocks, a stack of MatMuls, and a transform back
 *
 * N is the batch, C and K the channels that go in and come out, and P the products of a block.
 * With a dilation of d, a block takes every d-th position, and d blocks interleave in a span. */
#include "rules/convolution/convolution.h"
#include "rules/rules.h"
#include "weights/mix.h"

enum { BLOCK_NODES = 28 };

typedef struct {
    const Convolution *conv;
    const FixedWindow *window;
    Transform transform;
    int64_t span;                    /* in outputs */
    Value *batch, *length, *n_spans; /* the length is the result's */
    Value *n_rows;                   /* of each product: the blocks of the whole batch */
} Blocks;

static Value *emit_matrix(Match *m, Coefficients matrix)
{
    return constant(m, coefficients_tensor(m, matrix, DT_FLOAT));
}

/* [positions, N, C], with zeros up to the end of the last span. */
static Value *emit_padded(Match *m, const Blocks *blocks)
{
    const Convolution *conv = blocks->conv;
    const int64_t pads[] = {
        blocks->window->before, 0, 0, blocks->window->after + blocks->span - 1, 0, 0};
    Value *x = conv->x;
    if (rank_of(x) == 4)
        x = emit_on_axes(m, OP_Squeeze, x, 1U << (5 - conv->axis), (Attr){0});
    return emit_binary(m, OP_Pad, emit_transpose(m, x, 3, (int[]){2, 0, 1}),
                       constant_ints(m, COUNT_OF(pads), pads));
}

/* [P, rows, C] */
static Value *emit_block_transform(Match *m, const Blocks *blocks)
{
    Coefficients matrix = blocks->transform.inputs;
    Value *one = size_constant(m, 1), *inputs = size_constant(m, matrix.columns);
    Value *starts = size_times(m, emit_places(m, IN(blocks->n_spans, one)), blocks->span);
    Value *offsets = emit_places(m, IN(inputs, one, size_constant(m, blocks->window->dilation)));
    Value *places = emit_binary(m, OP_Add, starts, offsets);
    Value *cut = emit_binary(m, OP_Gather, emit_padded(m, blocks), places);
    Value *columns =
        reshape_to(m, cut, IN(inputs, size_times(m, blocks->n_rows, blocks->conv->n_channels)));
    return reshape_to(m, emit_binary(m, OP_MatMul, emit_matrix(m, matrix), columns),
                      IN(size_constant(m, matrix.rows), blocks->n_rows,
                         size_constant(m, blocks->conv->n_channels)));
}

/* From [P, rows, K] to [positions, N, K]. */
static Value *emit_signal(Match *m, const Blocks *blocks, Value *products)
{
    Coefficients matrix = blocks->transform.outputs;
    int64_t n_filters = blocks->conv->n_filters;
    Value *columns =
        reshape_to(m, products,
                   IN(size_constant(m, matrix.columns), size_times(m, blocks->n_rows, n_filters)));
    Value *n_positions = size_times(m, blocks->n_spans, blocks->span);
    Value *rows = reshape_to(m, emit_binary(m, OP_MatMul, emit_matrix(m, matrix), columns),
                             IN(n_positions, blocks->batch, size_constant(m, n_filters)));
    Value *places = emit_places(m, IN(size_constant(m, matrix.rows), blocks->n_spans,
                                      size_constant(m, blocks->window->dilation)));
    Value *order = reshape_to(m, emit_transpose(m, places, 3, (int[]){1, 0, 2}), IN(n_positions));
    return emit_binary(m, OP_Gather, rows, emit_crop(m, order, 0, IN(blocks->length)));
}

static Blocks cut_into_blocks(Match *m, const Convolution *conv, int64_t block_length)
{
    const FixedWindow *window = &conv->along[0];
    Blocks blocks = {conv, window, block_transform(m->job, block_length, window->taps),
                     .batch = size_along(m, conv->x, 0)};
    blocks.span = blocks.transform.outputs.rows * window->dilation;
    blocks.length = size_after(m, conv->x, conv->axis, window);
    blocks.n_spans = size_shared(m, blocks.length, blocks.span);
    blocks.n_rows =
        emit_binary(m, OP_Mul, size_times(m, blocks.n_spans, window->dilation), blocks.batch);
    return blocks;
}

static bool emit_blocks(Match *m, const Convolution *conv, int64_t block_length)
{
    if (!block_suits(block_length, conv->n_taps))
        return false;
    Blocks blocks = cut_into_blocks(m, conv, block_length);
    const Tensor *weights =
        tensor_mix_taps(tensor_swap_axes(conv->weights, 0, 1, 2),
                        coefficients_tensor(m, blocks.transform.filter, DT_DOUBLE));
    Value *transformed = emit_block_transform(m, &blocks);
    Value *products = fused_as(m, emit_binary(m, OP_MatMul, transformed, constant(m, weights)));
    const Work passes = {.of[UNIT_BLOCK_BYTE] = sizeof(float)};
    add_hidden_cost(m, repeated_cost(transformed->shape, passes));
    add_hidden_cost(m, repeated_cost(products->shape, passes));
    account_for(m, conv, BLOCK_NODES, weights->dims[0]);
    Value *y = emit_transpose(m, emit_bias(m, conv, emit_signal(m, &blocks, products), 0), 3,
                              (int[]){1, 2, 0});
    if (rank_of(conv->x) == 4)
        y = emit_on_axes(m, OP_Unsqueeze, y, 1U << (5 - conv->axis), (Attr){0});
    return replace(m, result_of(m), y);
}

#define BLOCKS_OF(length)                                           \
    static bool emit_blocks_of_##length(Match *m, const void *site) \
    {                                                               \
        return emit_blocks(m, site, length);                        \
    }
BLOCK_LENGTHS(BLOCKS_OF)

#define FORM_OF(length) {"blocks-" #length, .emit = emit_blocks_of_##length},
static const Form forms[] = {BLOCK_LENGTHS(FORM_OF)};

static bool rewrite(Match *m)
{
    return rewrite_convolution(m, KIND_LINE);
}

const Rule rule_block_conv = {
    .name = "block-conv",
    .summary = "Computes wide 1-D Convs in blocks, with fewer multiplications",
    .stage = STAGE_CONVOLUTION,
    .starts = {OP_Conv},
    .suits = transforms_filters,
    .rewrite = rewrite,
    FORMS(forms),
};
