#include "weights/blocks.h"

#include "base/parallel.h"
#include "weights/block_fit.h"
#include "weights/recipe.h"

#define LEAST_TILE ((size_t)2 << 20)  /* bytes of weights: enough to share among threads */
#define LEAST_SHARE ((size_t)1 << 16) /* weights for one thread */
#define KEPT_FITS ((size_t)2 << 20)
#define SAMPLED_LINES 64
#define SAMPLED_BANDS 3   /* a matrix may hold the queries, keys and values side by side */
#define LEAST_ENERGY 0.01 /* of the mean, so that a dead column does not count */

typedef struct {
    const Tensor *lines;
    int bits;
    size_t size, width, n_blocks; /* of a block; of a line, in weights and in blocks */
    const Feedback *feedback;
} Grid;

/* Codes, scales and zero points are written one after another, so the fits of the latest matrix are
 * kept: those of its first lines, as many as constant memory allows. */
typedef struct BlockFits {
    Grid grid;
    size_t n_lines;
    Buffer kept, spare;
} BlockFits;

/* Some lines, and what is to be done with them. */
typedef struct {
    Grid grid;
    const float *weights;
    Fit *fits;
    bool fitted;
    uint8_t *codes; /* or NULL */
    size_t codes_width;
} Batch;

static Grid grid_for(const Tensor *lines, BlockFormat format)
{
    size_t size = (size_t)format.size, width = (size_t)lines->dims[1];
    return (Grid){lines, format.bits, size, width, (width + size - 1) / size, format.feedback};
}

static const Tensor *part_of(Grid grid, RecipeKind kind, DType type, size_t width)
{
    return tensor_from_recipe(
        (TensorType){type, 2, (int64_t[]){grid.lines->dims[0], (int64_t)width}},
        (Recipe){.kind = kind,
                 .n_parts = 1,
                 .parts = {grid.lines},
                 .memory = grid.feedback,
                 .rows = (uint64_t)grid.bits,
                 .columns = grid.size,
                 .run_bytes = width * dtype_size(type)});
}

static Grid grid_of(const Recipe *recipe)
{
    return grid_for(recipe->parts[0], (BlockFormat){(int)recipe->rows, (int)recipe->columns,
                                                    .feedback = recipe->memory});
}

Blocks blocks_of(const Tensor *lines, BlockFormat format)
{
    Grid grid = grid_for(lines, format);
    size_t n_codes = format.padded ? grid.n_blocks * grid.size : grid.width;
    size_t n_zeros = grid.n_blocks + (format.padded && grid.n_blocks % 2);
    return (Blocks){part_of(grid, RECIPE_BLOCK_CODES, DT_UINT8, n_codes),
                    part_of(grid, RECIPE_BLOCK_SCALES, DT_FLOAT, grid.n_blocks),
                    format.bits == 4 ? part_of(grid, RECIPE_BLOCK_ZEROS, DT_UINT8, n_zeros) : NULL};
}

static void fit_blocks(const Batch *batch, size_t first, size_t count)
{
    const Grid *grid = &batch->grid;
    BlockLanes lanes = {.size = grid->size, .is_weighted = grid->feedback != NULL};
    Fit fits[FIT_LANES];
    for (size_t lane = 0; lane < count; lane++) {
        size_t line = (first + lane) / grid->n_blocks;
        size_t start = (first + lane) % grid->n_blocks * grid->size;
        const float *block = batch->weights + line * grid->width + start;
        size_t end = MIN(grid->size, grid->width - start);
#pragma GCC unroll 8
        for (size_t i = 0; i < end; i++)
            lanes.weights[i][lane] = block[i];
        for (size_t i = 0; grid->feedback && i < end; i++)
            lanes.importance[i][lane] = grid->feedback->importance[start + i];
    }
    block_fit(&lanes, grid->bits, fits);
    memcpy(batch->fits + first, fits, count * sizeof *fits);
}

static BlockLine line_of(const Batch *batch, size_t index)
{
    const Grid *grid = &batch->grid;
    return (BlockLine){batch->weights + index * grid->width, batch->fits + index * grid->n_blocks,
                       grid->size, grid->bits, batch->codes + index * batch->codes_width};
}

static void round_to_nearest(const Grid *grid, BlockLine line)
{
    for (size_t block = 0, start = 0; block < grid->n_blocks; block++, start += grid->size)
        block_round(line.weights + start, MIN(grid->size, grid->width - start), grid->bits,
                    line.fits[block], line.codes + start);
}

static void round_line(const Batch *batch, size_t index)
{
    const Grid *grid = &batch->grid;
    BlockLine line = line_of(batch, index);
    if (grid->feedback)
        feedback_round(grid->feedback, line);
    else
        round_to_nearest(grid, line);
    memset(line.codes + grid->width, line.fits[grid->n_blocks - 1].zero,
           batch->codes_width - grid->width);
}

static void work_on_lines(const void *context, size_t first, size_t end)
{
    const Batch *batch = context;
    size_t last = end * batch->grid.n_blocks;
    for (size_t at = first * batch->grid.n_blocks; !batch->fitted && at < last; at += FIT_LANES)
        fit_blocks(batch, at, MIN(last - at, FIT_LANES));
    for (size_t line = first; batch->codes && line < end; line++)
        round_line(batch, line);
}

/* Gives the batch a place for its fits, and says whether they are there already. */
static void find_fits(Batch *batch, size_t first, size_t count)
{
    const Grid *grid = &batch->grid;
    TensorPool *pool = grid->lines->pool;
    BlockFits *cache = pool->block_fits ? pool->block_fits : NEW(pool->job, BlockFits);
    pool->block_fits = cache;
    if (cache->grid.lines != grid->lines || cache->grid.bits != grid->bits ||
        cache->grid.size != grid->size || cache->grid.feedback != grid->feedback) {
        cache->grid = *grid;
        cache->n_lines = 0;
    }
    size_t line = grid->n_blocks * sizeof(Fit);
    size_t room = MIN((size_t)grid->lines->dims[0], KEPT_FITS / grid->n_blocks);
    if (first > cache->n_lines || first + count > room) {
        batch->fits = buffer_of_size(pool->job, &cache->spare, count * line);
        return;
    }
    Fit *kept = buffer_of_size(pool->job, &cache->kept, room * line);
    batch->fits = kept + first * grid->n_blocks;
    batch->fitted = first + count <= cache->n_lines;
    cache->n_lines = MAX(cache->n_lines, first + count);
}

static void copy_fits(const Recipe *recipe, const Batch *batch, size_t count, char *out)
{
    const Fit *fit = batch->fits;
    memset(out, 0, count * recipe->run_bytes);
    for (size_t line = 0; line < count; line++, out += recipe->run_bytes) {
        for (size_t block = 0; block < batch->grid.n_blocks; block++, fit++) {
            if (recipe->kind == RECIPE_BLOCK_SCALES)
                memcpy(out + block * sizeof fit->scale, &fit->scale, sizeof fit->scale);
            else
                out[block] = (char)fit->zero;
        }
    }
}

/* The tensor's bytes for these lines, in its scratch. */
static const char *read_lines(const Tensor *tensor, size_t first, size_t count)
{
    const Recipe *recipe = &tensor->recipe;
    Batch batch = {grid_of(recipe), .codes_width = recipe->run_bytes};
    size_t line = batch.grid.width * sizeof(float);
    float *weights = recipe_scratch(tensor, count * (line + recipe->run_bytes));
    char *out = (char *)weights + count * line;
    batch.weights = weights;
    batch.codes = recipe->kind == RECIPE_BLOCK_CODES ? (uint8_t *)out : NULL;
    find_fits(&batch, first, count);
    if (batch.codes || !batch.fitted) {
        tensor_read(batch.grid.lines, first * line, count * line, weights);
        parallel_run(work_on_lines, &batch, count, MAX(LEAST_SHARE / batch.grid.width, 1));
    }
    if (!batch.codes)
        copy_fits(recipe, &batch, count, out);
    return out;
}

size_t blocks_tile_bytes(const Tensor *tensor)
{
    const Tensor *lines = tensor->recipe.parts[0];
    size_t line = (size_t)lines->dims[1] * sizeof(float);
    return MAX(MAX(tensor_tile_bytes(lines), LEAST_TILE) / line, 2) * tensor->recipe.run_bytes;
}

void blocks_read(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    Job *job = tensor->pool->job;
    size_t line = tensor->recipe.run_bytes, tile = blocks_tile_bytes(tensor);
    for (size_t done = 0, piece; done < size; done += piece) {
        size_t within = (offset + done) % line;
        piece = MIN(tile - within, size - done);
        const char *lines =
            read_lines(tensor, (offset + done) / line, (within + piece + line - 1) / line);
        memcpy(out + done, lines + within, piece);
        job_progress(job, job->stage, job->progress);
    }
}

typedef struct {
    double error, energy;
} Column;

static Column measure_column(const Batch *batch, size_t count, size_t column)
{
    const Grid *grid = &batch->grid;
    Column sums = {0};
    for (size_t line = 0; line < count; line++) {
        Fit fit = batch->fits[line * grid->n_blocks + column / grid->size];
        size_t at = line * grid->width + column;
        double weight = batch->weights[at];
        double error = (batch->codes[at] - fit.zero) * (double)fit.scale - weight;
        sums.error += error * error;
        sums.energy += weight * weight;
    }
    return sums;
}

static size_t lines_in_band(Grid grid)
{
    size_t line = grid.width * sizeof(float);
    return MIN(MIN((size_t)grid.lines->dims[0], SAMPLED_LINES), MAX(2 * LEAST_TILE / line, 1));
}

/* Rounds some lines from the middle of one of the matrix's equal parts. */
static Batch round_band(Grid grid, size_t part, size_t n_parts)
{
    size_t line = grid.width * sizeof(float), count = lines_in_band(grid);
    size_t first = ((size_t)grid.lines->dims[0] - count) * (2 * part + 1) / (2 * n_parts);
    Batch batch = {grid, tensor_peek(grid.lines, first * line, count * line),
                   .codes_width = grid.width};
    batch.fits = recipe_scratch(grid.lines, count * (grid.n_blocks * sizeof(Fit) + grid.width));
    batch.codes = (uint8_t *)(batch.fits + count * grid.n_blocks);
    work_on_lines(&batch, 0, count);
    return batch;
}

float blocks_error(const Tensor *lines, BlockFormat format)
{
    Grid grid = grid_for(lines, format);
    Batch batch = round_band(grid, 0, 1);
    size_t count = lines_in_band(grid);
    double energy = 0, error = 0;
    for (size_t i = 0; i < count * grid.width; i++)
        energy += (double)batch.weights[i] * batch.weights[i];
    for (size_t i = 0; energy > 0 && i < grid.width; i++) {
        Column column = measure_column(&batch, count, i);
        error += column.error / MAX(column.energy, LEAST_ENERGY * energy / (double)grid.width);
    }
    return (float)(error / (double)grid.width);
}

double blocks_result_error(const Tensor *lines, BlockFormat format)
{
    Grid grid = grid_for(lines, format);
    double error = 0, energy = 0;
    for (size_t band = 0; band < SAMPLED_BANDS; band++) {
        Batch batch = round_band(grid, band, SAMPLED_BANDS);
        for (size_t i = 0; i < lines_in_band(grid); i++) {
            BlockLine line = line_of(&batch, i);
            error += feedback_error(grid.feedback, line);
            energy += feedback_energy(grid.feedback, line.weights);
        }
    }
    return energy > 0 ? error / energy : 0;
}
