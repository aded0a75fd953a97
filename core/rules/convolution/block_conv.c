/* A 1-D Conv  =>  a transform of overlapping blocks, a stack of MatMuls, and a transform back */
#include "rules/convolution/blocks.h"
#include "rules/rules.h"

enum { BLOCK_NODES = 28, SEARCH_NODES = 28 };

static Value *emit_matrix(Match *m, Coefficients matrix)
{
    return constant(m, coefficients_tensor(m, matrix, DT_FLOAT));
}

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

static Value *emit_regular_places(Match *m, const Blocks *blocks)
{
    Value *one = size_constant(m, 1), *inputs = size_constant(m, blocks->transform.inputs.columns);
    Value *starts = size_times(m, emit_places(m, IN(blocks->n_spans, one)), blocks->span);
    Value *offsets = emit_places(m, IN(inputs, one, size_constant(m, blocks->window->dilation)));
    return emit_binary(m, OP_Add, starts, offsets);
}

static Value *emit_all_places(Match *m, const Blocks *blocks)
{
    if (!blocks->drowned)
        return blocks->places;
    Value *inputs = size_constant(m, blocks->transform.inputs.columns);
    Value *regular = reshape_to(m, blocks->places, IN(inputs, blocks->n_regular));
    return emit(m, OP_Concat, IN(regular, emit_lone_places(m, blocks, blocks->drowned)),
                ATTRS(INT_ATTR("axis", 1)));
}

/* [P, rows, C] */
static Value *emit_block_transform(Match *m, const Blocks *blocks)
{
    Coefficients matrix = blocks->transform.inputs;
    Value *cut = emit_binary(m, OP_Gather, blocks->padded, emit_all_places(m, blocks));
    Value *columns = reshape_to(m, cut,
                                IN(size_constant(m, matrix.columns),
                                   size_times(m, blocks->n_rows, blocks->conv->n_channels)));
    return reshape_to(m, emit_binary(m, transform_product(m), emit_matrix(m, matrix), columns),
                      IN(size_constant(m, matrix.rows), blocks->n_rows,
                         size_constant(m, blocks->conv->n_channels)));
}

Value *emit_by_position(Match *m, const Blocks *blocks, Value *value)
{
    Value *line = reshape_to(m, emit_transpose(m, value, 3, (int[]){1, 0, 2}),
                             IN(size_times(m, blocks->n_spans, blocks->span)));
    return emit_crop(m, line, 0, IN(blocks->length));
}

/* For each position, its place in [outputs, blocks]. */
static Value *emit_order(Match *m, const Blocks *blocks)
{
    Value *outputs = size_constant(m, blocks->transform.outputs.rows), *one = size_constant(m, 1);
    Value *dilation = size_constant(m, blocks->window->dilation);
    if (!blocks->drowned)
        return emit_by_position(m, blocks, emit_places(m, IN(outputs, blocks->n_spans, dilation)));
    Value *starts = emit_binary(m, OP_Mul, emit_places(m, IN(outputs, one, one)), blocks->n_blocks);
    Value *regular = emit_binary(m, OP_Add, starts, emit_places(m, IN(blocks->n_spans, dilation)));
    Value *lone = emit_binary(m, OP_Add, emit_places(m, IN(size_along(m, blocks->drowned, 0))),
                              blocks->n_regular);
    return emit(m, OP_ScatterElements,
                IN(emit_by_position(m, blocks, regular), blocks->drowned, lone), NO_ATTRS);
}

/* From [P, rows, K] to [positions, N, K]. */
static Value *emit_signal(Match *m, const Blocks *blocks, Value *products)
{
    Coefficients matrix = blocks->transform.outputs;
    int64_t n_filters = blocks->conv->n_filters;
    Value *columns =
        reshape_to(m, products,
                   IN(size_constant(m, matrix.columns), size_times(m, blocks->n_rows, n_filters)));
    Value *n_outputs = blocks->drowned ? size_times(m, blocks->n_blocks, matrix.rows)
                                       : size_times(m, blocks->n_spans, blocks->span);
    Value *rows =
        reshape_to(m, emit_binary(m, transform_product(m), emit_matrix(m, matrix), columns),
                   IN(n_outputs, blocks->batch, size_constant(m, n_filters)));
    return emit_binary(m, OP_Gather, rows, emit_order(m, blocks));
}

static Blocks cut_into_blocks(Match *m, const Convolution *conv, int64_t block_length)
{
    const FixedWindow *window = &conv->along[0];
    Blocks blocks = {conv, window, block_transform(m->job, block_length, window->taps),
                     .batch = size_along(m, conv->x, 0)};
    blocks.span = blocks.transform.outputs.rows * window->dilation;
    blocks.length = size_after(m, conv->x, conv->axis, window);
    blocks.n_spans = size_shared(m, blocks.length, blocks.span);
    blocks.padded = emit_padded(m, &blocks);
    blocks.places = emit_regular_places(m, &blocks);
    blocks.n_blocks = blocks.n_regular = size_times(m, blocks.n_spans, window->dilation);
    if (conv->fears_outliers) {
        blocks.drowned = emit_drowned_positions(m, &blocks);
        blocks.n_blocks =
            emit_binary(m, OP_Add, blocks.n_regular, size_along(m, blocks.drowned, 0));
    }
    blocks.n_rows = emit_binary(m, OP_Mul, blocks.n_blocks, blocks.batch);
    return blocks;
}

static bool emit_blocks(Match *m, const Convolution *conv, int64_t block_length)
{
    if (!block_suits(block_length, conv->n_taps))
        return false;
    Blocks blocks = cut_into_blocks(m, conv, block_length);
    Value *weights = emit_planes_by_channel(m, conv, blocks.transform.filter);
    Value *transformed = emit_block_transform(m, &blocks);
    Value *products = fused_as(m, emit_binary(m, OP_MatMul, transformed, weights));
    const Work passes = {.of[UNIT_BLOCK_BYTE] = sizeof(float)};
    add_hidden_cost(m, repeated_cost(transformed->shape, passes));
    add_hidden_cost(m, repeated_cost(products->shape, passes));
    account_for(m, conv, BLOCK_NODES + (blocks.drowned ? SEARCH_NODES : 0),
                blocks.transform.filter.rows);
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
    .suits = transforms_expanded_filters,
    .rewrite = rewrite,
    FORMS(forms),
};
