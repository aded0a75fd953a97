/* Produces any range of a tensor's bytes from its recipe, with memory in proportion to the range.
 */
#include "weights/recipe.h"

#include "weights/half.h"

#define CACHE_TILE ((size_t)256 << 10)
#define STRIP_TILE ((size_t)8 << 20) /* for a matrix that must be read a strip at a time */

void *buffer_of_size(Job *job, Buffer *buffer, size_t size)
{
    if (buffer->size < size) {
        size = MAX(size, 2 * buffer->size);
        *buffer = (Buffer){job_alloc(job, size, 1), size};
    }
    return buffer->bytes;
}

void *recipe_scratch(const Tensor *tensor, size_t size)
{
    return buffer_of_size(tensor->pool->job, &tensor->pool->scratch[tensor->depth], size);
}

/* How many bytes of a part come before `offset` in the concatenation. */
static uint64_t part_bytes_before(uint64_t offset, uint64_t row, uint64_t start, uint64_t width)
{
    uint64_t within = offset % row;
    return offset / row * width + (within > start ? MIN(within - start, width) : 0);
}

static void read_concat(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    uint64_t row = tensor->bytes / recipe->rows, start = 0;
    char *block = recipe_scratch(tensor, size);
    for (int i = 0; i < recipe->n_parts; i++) {
        uint64_t width = recipe->parts[i]->bytes / recipe->rows;
        uint64_t first = part_bytes_before(offset, row, start, width);
        uint64_t end = part_bytes_before(offset + size, row, start, width);
        tensor_read(recipe->parts[i], first, end - first, block);
        for (uint64_t at = first, piece; at < end; at += piece) {
            piece = MIN(width - at % width, end - at);
            memcpy(out + (at / width * row + start + at % width - offset), block + (at - first),
                   piece);
        }
        start += width;
    }
}

static void read_slice(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    uint64_t row = recipe->parts[0]->bytes / recipe->rows, run = recipe->run_bytes;
    for (size_t done = 0, piece; done < size; done += piece) {
        uint64_t at = offset + done;
        piece = MIN(run - at % run, size - done);
        tensor_read(recipe->parts[0], at / run * row + recipe->offset + at % run, piece,
                    out + done);
    }
}

typedef struct {
    size_t rows, columns;
    size_t out_stride; /* runs from one output row to the next */
} Tile;

/* Inlined once for each common run size, where the memcpy becomes one move. */
static inline __attribute__((always_inline)) void
transpose_runs(char *restrict out, const char *restrict in, Tile tile, size_t run)
{
    enum { BAND = 64 }; /* input rows that stay in the first-level cache together */
    for (size_t band = 0; band < tile.rows; band += BAND) {
        size_t end = MIN(band + BAND, tile.rows);
        for (size_t column = 0; column < tile.columns; column++) {
#pragma GCC unroll 8
            for (size_t row = band; row < end; row++)
                memcpy(out + (column * tile.out_stride + row) * run,
                       in + (row * tile.columns + column) * run, run);
        }
    }
}

static void transpose_tile(char *out, const char *in, Tile tile, size_t run)
{
    if (run == 4)
        transpose_runs(out, in, tile, 4);
    else if (run == 2)
        transpose_runs(out, in, tile, 2);
    else
        transpose_runs(out, in, tile, run);
}

/* Each of these produces as much of the range as suits it, and returns how much that was. */
static size_t read_whole_matrices(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    size_t matrix = recipe->rows * recipe->columns * recipe->run_bytes;
    size -= size % matrix;
    char *block = recipe_scratch(tensor, size);
    tensor_read(recipe->parts[0], offset, size, block);
    for (size_t at = 0; at < size; at += matrix)
        transpose_tile(out + at, block + at, (Tile){recipe->rows, recipe->columns, recipe->rows},
                       recipe->run_bytes);
    return size;
}

static size_t read_strip(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    uint64_t run = recipe->run_bytes, line = recipe->rows * run, matrix = line * recipe->columns;
    uint64_t column = offset % matrix / line, row = offset % line / run;
    uint64_t from = offset - offset % matrix + (row * recipe->columns + column) * run;
    if (offset % run || size < run) {
        size = MIN(size, run - offset % run);
        tensor_read(recipe->parts[0], from + offset % run, size, out);
        return size;
    }
    Tile tile = {MIN(recipe->rows - row, size / run), 1, recipe->rows};
    if (tile.rows == recipe->rows)
        tile.columns = MIN(recipe->columns - column, size / line);
    size_t width = tile.columns * run;
    char *block = recipe_scratch(tensor, tile.rows * width);
    for (size_t i = 0; i < tile.rows; i++)
        tensor_read(recipe->parts[0], from + i * recipe->columns * run, width, block + i * width);
    transpose_tile(out, block, tile, run);
    return tile.rows * width;
}

static void read_transpose(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    uint64_t matrix = recipe->rows * recipe->columns * recipe->run_bytes;
    for (size_t done = 0; done < size;) {
        bool whole = (offset + done) % matrix == 0 && size - done >= matrix;
        done += (whole ? read_whole_matrices : read_strip)(tensor, offset + done, size - done,
                                                           out + done);
    }
}

static void read_cast(const Tensor *tensor, uint64_t offset, size_t size, void *out)
{
    const Tensor *from = tensor->recipe.parts[0];
    size_t count = size / dtype_size(tensor->type), width = dtype_size(from->type);
    void *block = recipe_scratch(tensor, count * width);
    tensor_read(from, offset / dtype_size(tensor->type) * width, count * width, block);
    if (from->type == DT_FLOAT && tensor->type == DT_FLOAT16) {
        floats_to_halves(out, block, count);
        return;
    }
    if (from->type == DT_FLOAT16 && tensor->type == DT_FLOAT) {
        halves_to_floats(out, block, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        number_store(tensor->type, out, i, number_load(from->type, block, i));
}

static void read_nibbles(const Tensor *tensor, uint64_t offset, size_t size, uint8_t *out)
{
    const Tensor *from = tensor->recipe.parts[0];
    uint8_t *block = recipe_scratch(tensor, 2 * size);
    block[2 * size - 1] = 0; /* pads an odd count */
    tensor_read(from, 2 * offset, MIN(2 * size, from->count - 2 * offset), block);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)(block[2 * i] | block[2 * i + 1] << 4);
}

static void scale_elements(DType type, char *elements, size_t count, Number factor)
{
    if (type != DT_FLOAT) {
        for (size_t i = 0; i < count; i++)
            number_store(type, elements, i, number_load(type, elements, i) * factor);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        float element;
        memcpy(&element, elements + i * sizeof element, sizeof element);
        element = (float)(element * (double)factor);
        memcpy(elements + i * sizeof element, &element, sizeof element);
    }
}

static void read_scaled_rows(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Tensor *factors = tensor->recipe.parts[1];
    uint64_t row = tensor->bytes / factors->count;
    tensor_read(tensor->recipe.parts[0], offset, size, out);
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(row - (offset + done) % row, size - done);
        scale_elements(tensor->type, out + done, piece / dtype_size(tensor->type),
                       tensor_number(factors, (offset + done) / row));
    }
}

void tensor_read(const Tensor *tensor, uint64_t offset, size_t size, void *out)
{
    const Recipe *recipe = &tensor->recipe;
    if (!size)
        return;
    job_tick(tensor->pool->job);
    switch (recipe->kind) {
    case RECIPE_MEMORY: memcpy(out, (const char *)recipe->memory + offset, size); break;
    case RECIPE_FILE: source_read(recipe->source, recipe->offset + offset, size, out); break;
    case RECIPE_TRANSPOSE: read_transpose(tensor, offset, size, out); break;
    case RECIPE_CONCAT: read_concat(tensor, offset, size, out); break;
    case RECIPE_SLICE: read_slice(tensor, offset, size, out); break;
    case RECIPE_CAST: read_cast(tensor, offset, size, out); break;
    case RECIPE_SCALE_ROWS: read_scaled_rows(tensor, offset, size, out); break;
    case RECIPE_NIBBLES: read_nibbles(tensor, offset, size, out); break;
    case RECIPE_CHANNELS: channels_read(tensor, offset, size, out); break;
    case RECIPE_BASIS: basis_read(tensor, offset, size, out); break;
    case RECIPE_MIX: mix_read(tensor, offset, size, out); break;
    case RECIPE_UNSIGNED: unsigned_read(tensor, offset, size, out); break;
    case RECIPE_QUANTIZE: quantize_read(tensor, offset, size, out); break;
    case RECIPE_BALANCE: balance_read(tensor, offset, size, out); break;
    case RECIPE_BLOCK_CODES:
    case RECIPE_BLOCK_SCALES:
    case RECIPE_BLOCK_ZEROS: blocks_read(tensor, offset, size, out); break;
    }
}

const void *tensor_peek(const Tensor *tensor, uint64_t offset, size_t size)
{
    TensorPool *pool = tensor->pool;
    void *block = buffer_of_size(pool->job, &pool->scratch[MAX_RECIPE_DEPTH + 1], size);
    tensor_read(tensor, offset, size, block);
    return block;
}

static size_t transpose_tile_bytes(const Recipe *recipe)
{
    uint64_t line = recipe->rows * recipe->run_bytes, matrix = line * recipe->columns;
    if (matrix <= STRIP_TILE)
        return MAX(CACHE_TILE / matrix, 1) * matrix;
    return line <= STRIP_TILE ? STRIP_TILE - STRIP_TILE % line : STRIP_TILE;
}

size_t tensor_tile_bytes(const Tensor *tensor)
{
    const Recipe *recipe = &tensor->recipe;
    const Tensor *first = recipe->parts[0];
    switch (recipe->kind) {
    case RECIPE_TRANSPOSE: return transpose_tile_bytes(recipe);
    case RECIPE_CAST:
    case RECIPE_QUANTIZE:
        return tensor_tile_bytes(first) / dtype_size(first->type) * dtype_size(tensor->type);
    case RECIPE_NIBBLES: return (tensor_tile_bytes(first) + 1) / 2;
    case RECIPE_BASIS: return basis_tile_bytes(tensor);
    case RECIPE_BALANCE: return balance_tile_bytes(tensor);
    case RECIPE_MIX: return mix_tile_bytes(tensor);
    case RECIPE_BLOCK_CODES:
    case RECIPE_BLOCK_SCALES:
    case RECIPE_BLOCK_ZEROS: return blocks_tile_bytes(tensor);
    default: break;
    }
    for (int i = 0; i < recipe->n_parts; i++) {
        if (tensor_tile_bytes(recipe->parts[i]) > CACHE_TILE)
            return STRIP_TILE;
    }
    return CACHE_TILE;
}

bool tensor_reads_in_slivers(const Tensor *tensor)
{
    const uint64_t narrowest_read = 64;
    const Recipe *recipe = &tensor->recipe;
    return recipe->kind == RECIPE_TRANSPOSE && recipe->rows > STRIP_TILE / narrowest_read &&
           recipe->rows * recipe->columns * recipe->run_bytes > STRIP_TILE;
}

const void *tensor_bytes(const Tensor *tensor)
{
    if (tensor->recipe.kind == RECIPE_MEMORY)
        return tensor->recipe.memory;
    void *bytes = job_alloc(tensor->pool->job, tensor->bytes, 1);
    tensor_read(tensor, 0, tensor->bytes, bytes);
    return bytes;
}

Number tensor_number(const Tensor *tensor, uint64_t index)
{
    uint64_t element = 0;
    tensor_read(tensor, index * dtype_size(tensor->type), dtype_size(tensor->type), &element);
    return number_load(tensor->type, &element, 0);
}

uint64_t tensor_sample(const Tensor *tensor)
{
    enum { PLACES = 3, SAMPLED_BYTES = 256 }; /* a multiple of every element's size */
    uint64_t hash = tensor->bytes, pieces = tensor->bytes / SAMPLED_BYTES;
    for (uint64_t i = 0; i < PLACES; i++) {
        uint64_t offset = pieces * i / PLACES * SAMPLED_BYTES;
        size_t size = MIN(tensor->bytes - offset, SAMPLED_BYTES);
        hash = hash_bytes(hash, tensor_peek(tensor, offset, size), size);
    }
    return hash;
}
