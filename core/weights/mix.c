#include "weights/mix.h"

#include <string.h>

#include "weights/recipe.h"

/* Each read passes over all the filters, so it should yield several planes. */
#define TILE_BYTES ((size_t)16 << 20)
#define BAND 16384 /* filters that are read together */
#define CHUNK 256  /* those that are mixed together, in the first-level cache */
#define IN_REGISTERS 16

/* The elements [first, end) of the result, to be written to `out`. */
typedef struct {
    uint64_t first, end;
    char *out; /* need not be aligned */
    uint64_t n_filters, n_taps;
    const double *matrix;
} Reading;

typedef struct {
    double tap[MAX_MIXED_TAPS][CHUNK];
} Chunk;

const Tensor *tensor_mix_taps(const Tensor *filters, const Tensor *matrix)
{
    const int64_t dims[] = {matrix->dims[0], filters->dims[0], filters->dims[1]};
    Recipe recipe = {.kind = RECIPE_MIX,
                     .n_parts = 2,
                     .parts = {filters, matrix},
                     .rows = (uint64_t)(dims[1] * dims[2]),
                     .columns = (uint64_t)matrix->dims[1]};
    return tensor_from_recipe((TensorType){DT_FLOAT, COUNT_OF(dims), dims}, recipe);
}

static void spread_taps(const float *filters, size_t count, size_t n_taps, Chunk *restrict chunk)
{
    for (size_t tap = 0; tap < n_taps; tap++) {
        for (size_t i = 0; i < count; i++)
            chunk->tap[tap][i] = filters[i * n_taps + tap];
        memset(chunk->tap[tap] + count, 0, (CHUNK - count) * sizeof(double));
    }
}

static void weigh_taps(const Chunk *chunk, const double *row, size_t n_taps, float *restrict mixed)
{
    for (size_t first = 0; first < CHUNK; first += IN_REGISTERS) {
        double sums[IN_REGISTERS] = {0};
        for (size_t tap = 0; tap < n_taps; tap++) {
            if (row[tap] == 0)
                continue;
#pragma GCC unroll 16
            for (size_t i = 0; i < IN_REGISTERS; i++)
                sums[i] += row[tap] * chunk->tap[tap][first + i];
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < IN_REGISTERS; i++)
            mixed[first + i] = (float)sums[i];
    }
}

/* Writes what `count` filters, from number `start` on, give to each plane of the range. */
static void mix_chunk(const Reading *reading, const float *filters, uint64_t start, size_t count)
{
    Chunk chunk;
    spread_taps(filters, count, reading->n_taps, &chunk);
    for (uint64_t plane = reading->first / reading->n_filters;
         plane * reading->n_filters < reading->end; plane++) {
        uint64_t origin = plane * reading->n_filters + start;
        uint64_t first = MAX(origin, reading->first), end = MIN(origin + count, reading->end);
        float mixed[CHUNK];
        if (first >= end)
            continue;
        weigh_taps(&chunk, reading->matrix + plane * reading->n_taps, reading->n_taps, mixed);
        memcpy(reading->out + (first - reading->first) * sizeof *mixed, mixed + (first - origin),
               (end - first) * sizeof *mixed);
    }
}

void mix_read(const Tensor *tensor, uint64_t offset, size_t size, void *out)
{
    const Recipe *recipe = &tensor->recipe;
    Reading reading = {.first = offset / sizeof(float),
                       .end = (offset + size) / sizeof(float),
                       .n_filters = recipe->rows,
                       .n_taps = recipe->columns,
                       .matrix = tensor_bytes(recipe->parts[1])};
    reading.out = out;
    uint64_t start = reading.first % reading.n_filters, end = start + size / sizeof(float);
    if (end > reading.n_filters) {
        start = 0;
        end = reading.n_filters;
    }
    size_t filter_bytes = reading.n_taps * sizeof(float);
    float *band = recipe_scratch(tensor, MIN(end - start, BAND) * filter_bytes);
    for (; start < end; start += BAND) {
        size_t count = MIN(end - start, BAND);
        tensor_read(recipe->parts[0], start * filter_bytes, count * filter_bytes, band);
        for (size_t done = 0; done < count; done += CHUNK)
            mix_chunk(&reading, band + done * reading.n_taps, start + done,
                      MIN(count - done, CHUNK));
    }
}

size_t mix_tile_bytes(const Tensor *tensor)
{
    size_t plane = tensor->recipe.rows * sizeof(float);
    return plane <= TILE_BYTES ? TILE_BYTES - TILE_BYTES % plane : TILE_BYTES;
}
