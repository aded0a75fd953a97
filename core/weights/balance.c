#include "weights/balance.h"

#include <stdlib.h>

#include "weights/lanes.h"
#include "weights/recipe.h"

/* Errors are whole numbers of these parts of a step. Few enough that ranking them takes few passes,
 * and that a weight whose error is only that of float arithmetic has none. */
#define PARTS 512

const Tensor *balance_filters(const Tensor *matrix, FilterLayout layout, const Tensor *scales)
{
    return tensor_from_recipe((TensorType){DT_INT8, 2, matrix->dims},
                              (Recipe){.kind = RECIPE_BALANCE,
                                       .n_parts = 2,
                                       .parts = {matrix, scales},
                                       .offset = layout.has_channels_last,
                                       .rows = (uint64_t)layout.taps,
                                       .columns = (uint64_t)matrix->dims[1]});
}

typedef struct {
    int16_t error;
    int8_t steps;
} Rounded;

static int largest_error(const Rounded *weights, size_t count, size_t stride, int sign)
{
    int largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, sign * weights[i * stride].error);
    return largest;
}

/* Each error is under one step, so there are enough of them on the side of their sum. */
static void balance(Rounded *weights, size_t count, size_t stride)
{
    long sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += weights[i * stride].error;
    int sign = sum < 0 ? -1 : 1;
    for (long excess = (labs(sum) + PARTS / 2 - 1) / PARTS; excess;) {
        int error = sign * largest_error(weights, count, stride, sign);
        for (size_t i = 0; i < count && excess; i++) {
            Rounded *weight = &weights[i * stride];
            if (weight->error != error)
                continue;
            *weight = (Rounded){(int16_t)(error - sign * PARTS), (int8_t)(weight->steps - sign)};
            excess--;
        }
    }
}

static void round_filter(const Recipe *recipe, const float *weights, float scale, Rounded *rounded)
{
    size_t taps = recipe->rows, channels = recipe->columns / taps;
    bool has_channels_last = recipe->offset;
    for (size_t i = 0; i < recipe->columns; i++) {
        float exact = weights[i] / scale, nearest = exact + ROUNDER - ROUNDER;
        rounded[i] = (Rounded){(int16_t)((nearest - exact) * PARTS), (int8_t)nearest};
    }
    for (size_t channel = 0; taps > 1 && channel < channels; channel++)
        balance(rounded + channel * (has_channels_last ? 1 : taps), taps,
                has_channels_last ? channels : 1);
    balance(rounded, recipe->columns, 1);
}

/* As many filters as make a tile of the weights. */
size_t balance_tile_bytes(const Tensor *tensor)
{
    size_t filter = tensor->recipe.columns;
    return MAX(tensor_tile_bytes(tensor->recipe.parts[0]) / sizeof(float) / filter, 1) * filter;
}

void balance_read(const Tensor *tensor, uint64_t offset, size_t size, int8_t *out)
{
    const Recipe *recipe = &tensor->recipe;
    const float *scales = tensor_bytes(recipe->parts[1]);
    size_t filter = recipe->columns, tile = balance_tile_bytes(tensor);
    uint64_t end = offset + size, last = (end + filter - 1) / filter * filter;
    for (uint64_t first = offset - offset % filter; first < last; first += tile) {
        size_t count = MIN(tile, last - first);
        float *block = recipe_scratch(tensor, count * sizeof *block + filter * sizeof(Rounded));
        Rounded *rounded = (Rounded *)(block + count);
        tensor_read(recipe->parts[0], first * sizeof *block, count * sizeof *block, block);
        for (uint64_t start = first; start < first + count; start += filter) {
            round_filter(recipe, block + (start - first), scales[start / filter], rounded);
            for (uint64_t at = MAX(start, offset); at < MIN(start + filter, end); at++)
                out[at - offset] = rounded[at - start].steps;
        }
    }
}
