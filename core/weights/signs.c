#include "weights/signs.h"

#include <stdlib.h>

#include "weights/recipe.h"

#define SIGN_BIT 0x80U

const Tensor *tensor_unsigned(const Tensor *tensor)
{
    return tensor_from_recipe((TensorType){DT_UINT8, tensor->rank, tensor->dims},
                              (Recipe){.kind = RECIPE_UNSIGNED, .n_parts = 1, .parts = {tensor}});
}

void unsigned_read(const Tensor *tensor, uint64_t offset, size_t size, uint8_t *out)
{
    tensor_read(tensor->recipe.parts[0], offset, size, out);
    for (size_t i = 0; i < size; i++)
        out[i] ^= SIGN_BIT;
}

int tensor_largest_byte(const Tensor *tensor)
{
    int largest = 0;
    for (uint64_t done = 0, piece; done < tensor->bytes; done += piece) {
        piece = MIN(tensor->bytes - done, tensor_tile_bytes(tensor));
        const int8_t *bytes = tensor_peek(tensor, done, piece);
        for (size_t i = 0; i < piece; i++)
            largest = MAX(largest, abs(bytes[i]));
    }
    return largest;
}
