/* Between recipe.c and the files that each make and read a recipe of their own. */
#ifndef WEIGHTS_RECIPE_H
#define WEIGHTS_RECIPE_H

#include "weights/tensor.h"

/* For a type of whole bytes, and a recipe with at least one part. */
const Tensor *tensor_from_recipe(TensorType type, Recipe recipe);

/* What the buffer held is lost if it grows. */
void *buffer_of_size(Job *job, Buffer *buffer, size_t size);

/* Memory that lasts until this tensor's read returns, whatever its parts need meanwhile. */
void *recipe_scratch(const Tensor *tensor, size_t size);

void basis_read(const Tensor *tensor, uint64_t offset, size_t size, float *out);
size_t basis_tile_bytes(const Tensor *tensor);

void channels_read(const Tensor *tensor, uint64_t offset, size_t size, char *out);

void mix_read(const Tensor *tensor, uint64_t offset, size_t size, void *out);
size_t mix_tile_bytes(const Tensor *tensor);

void unsigned_read(const Tensor *tensor, uint64_t offset, size_t size, uint8_t *out);

void quantize_read(const Tensor *tensor, uint64_t offset, size_t size, int8_t *out);

void balance_read(const Tensor *tensor, uint64_t offset, size_t size, int8_t *out);
size_t balance_tile_bytes(const Tensor *tensor);

void blocks_read(const Tensor *tensor, uint64_t offset, size_t size, char *out);
size_t blocks_tile_bytes(const Tensor *tensor);

#endif
