#include "weights/basis.h"

#include <math.h>

#include "weights/lanes.h"
#include "weights/recipe.h"

/* A bit for each channel of a group: any without a pattern will do, so these are the digits of pi.
 */
#define SIGNS 0x243f6a8885a308d3ULL

static float signed_unit(size_t channel, size_t size)
{
    return size == 1 ? 1 : (SIGNS >> channel & 1 ? -1.0F : 1.0F) / sqrtf((float)size);
}

const Tensor *basis_rotation(TensorPool *pool, int size)
{
    const int64_t dims[] = {size, size};
    size_t count = (size_t)size;
    float *matrix = NEW_ARRAY(pool->job, float, count *count);
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < count; column++)
            matrix[row * count + column] =
                signed_unit(row, count) * (__builtin_parityl(row & column) ? -1.0F : 1.0F);
    }
    return tensor_from_memory(pool, (TensorType){DT_FLOAT, 2, dims}, matrix,
                              count * count * sizeof *matrix);
}

/* A group is `rows` channels of the matrix's `columns`, and each channel is a run. A vector that
 * the basis lacks is stood in for by the matrix, so that the parts keep their places. */
const Tensor *basis_apply(const Tensor *matrix, int axis, Basis basis)
{
    if (!basis.centre && !basis.factors && !basis.rotation)
        return matrix;
    return tensor_from_recipe(
        tensor_type(matrix),
        (Recipe){.kind = RECIPE_BASIS,
                 .n_parts = 3,
                 .parts = {matrix, basis.centre ? basis.centre : matrix,
                           basis.factors ? basis.factors : matrix},
                 .rows = (uint64_t)MAX(basis.rotation, 1),
                 .columns = (uint64_t)matrix->dims[axis],
                 .run_bytes = (uint64_t)(axis ? 1 : matrix->dims[1]) * sizeof(float)});
}

static const float *vector_of(const Recipe *recipe, int part)
{
    return recipe->parts[part] == recipe->parts[0] ? NULL : tensor_bytes(recipe->parts[part]);
}

static void shift_and_scale(float *run, size_t count, float centre, float factor)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes_store(run + i, LANES, (lanes_load(run + i, LANES) - centre) * factor);
    for (; i < count; i++)
        run[i] = (run[i] - centre) * factor;
}

static void butterfly(float *low, float *high, size_t count)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Floats a = lanes_load(low + i, LANES), b = lanes_load(high + i, LANES);
        lanes_store(low + i, LANES, a + b);
        lanes_store(high + i, LANES, a - b);
    }
    for (; i < count; i++) {
        float a = low[i], b = high[i];
        low[i] = a + b;
        high[i] = a - b;
    }
}

static void read_groups(const Recipe *recipe, uint64_t offset, size_t size, float *out)
{
    const float *centre = vector_of(recipe, 1), *factors = vector_of(recipe, 2);
    size_t run = recipe->run_bytes / sizeof *out, group = recipe->rows * run;
    size_t channel = offset / recipe->run_bytes % recipe->columns;
    float units[MAX_ROTATION];
    for (size_t i = 0; i < recipe->rows; i++)
        units[i] = signed_unit(i, recipe->rows);
    tensor_read(recipe->parts[0], offset, size, out);
    for (float *at = out; at < out + size / sizeof *out; at += group) {
        for (size_t i = 0; i < recipe->rows; i++, channel++)
            shift_and_scale(at + i * run, run, centre ? centre[channel] : 0,
                            factors ? factors[channel] * units[i] : units[i]);
        channel = channel < recipe->columns ? channel : 0;
        for (size_t span = run; span < group; span *= 2) {
            for (size_t i = 0; i < group; i += 2 * span)
                butterfly(at + i, at + i + span, span);
        }
    }
}

void basis_read(const Tensor *tensor, uint64_t offset, size_t size, float *out)
{
    const Recipe *recipe = &tensor->recipe;
    size_t group = recipe->rows * recipe->run_bytes;
    for (size_t done = 0, piece; done < size; done += piece) {
        size_t within = (offset + done) % group, left = size - done;
        if (!within && left >= group) {
            piece = left - left % group;
            read_groups(recipe, offset + done, piece, out + done / sizeof *out);
            continue;
        }
        float *whole = recipe_scratch(tensor, group);
        piece = MIN(group - within, left);
        read_groups(recipe, offset + done - within, group, whole);
        memcpy(out + done / sizeof *out, whole + within / sizeof *out, piece);
    }
}

size_t basis_tile_bytes(const Tensor *tensor)
{
    const Recipe *recipe = &tensor->recipe;
    size_t group = recipe->rows * recipe->run_bytes;
    return MAX(tensor_tile_bytes(recipe->parts[0]) / group, 1) * group;
}
