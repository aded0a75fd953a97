#include "weights/channels.h"

#include "weights/recipe.h"

/* A filter is `rows` kernels of `columns` taps, and a group has `offset` filters. */
const Tensor *tensor_scale_channels(const Tensor *filters, const Tensor *factors)
{
    uint64_t count = (uint64_t)filters->dims[0], channels = (uint64_t)filters->dims[1];
    return tensor_from_recipe(tensor_type(filters),
                              (Recipe){.kind = RECIPE_CHANNELS,
                                       .n_parts = 2,
                                       .parts = {filters, factors},
                                       .offset = count / (factors->count / channels),
                                       .rows = channels,
                                       .columns = filters->count / count / channels});
}

void channels_read(const Tensor *tensor, uint64_t offset, size_t size, char *out)
{
    const Recipe *recipe = &tensor->recipe;
    const float *factors = tensor_bytes(recipe->parts[1]);
    uint64_t first = offset / sizeof(float), kernel = first / recipe->columns;
    uint64_t tap = first % recipe->columns, channel = kernel % recipe->rows;
    uint64_t filter = kernel / recipe->rows;
    const float *of_group = factors + filter / recipe->offset * recipe->rows;
    tensor_read(recipe->parts[0], offset, size, out);
    for (char *at = out; at < out + size; at += sizeof(float)) {
        float weight;
        memcpy(&weight, at, sizeof weight);
        weight *= of_group[channel];
        memcpy(at, &weight, sizeof weight);
        if (++tap < recipe->columns)
            continue;
        tap = 0;
        if (++channel < recipe->rows)
            continue;
        channel = 0;
        of_group = factors + ++filter / recipe->offset * recipe->rows;
    }
}
